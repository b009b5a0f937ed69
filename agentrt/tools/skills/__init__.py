"""Skills in the Agent Skills format: folders of instructions that a model loads when it needs them."""
