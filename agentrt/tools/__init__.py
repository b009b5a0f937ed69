"""Functions as tools, and running the calls that a model makes."""
