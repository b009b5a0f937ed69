"""Answering a repeated request from a cache."""
