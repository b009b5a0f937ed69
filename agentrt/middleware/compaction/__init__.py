"""Keeping a long run inside its context window."""
