"""Guards look at a run between turns. Their state comes from the transcript."""
