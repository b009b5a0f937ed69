"""`Agent.map`: one run for each of many items. It is imported on first use."""
