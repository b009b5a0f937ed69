"""What layers, guards, meters and tools are given, and what a run returns."""
