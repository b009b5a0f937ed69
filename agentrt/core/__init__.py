"""The vocabulary that every other package shares. Nothing here opens a connection."""
