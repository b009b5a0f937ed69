"""The transcript, what is folded from it, conversations, and their stored form."""
