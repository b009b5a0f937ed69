"""`Agent`, and how its keywords become a run."""
