"""A stack as phases: its inputs, blocks and output, and the memory of its weights and caches."""
