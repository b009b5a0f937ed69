"""Adapters to other software. Import the module that you need; this package imports none of them."""
