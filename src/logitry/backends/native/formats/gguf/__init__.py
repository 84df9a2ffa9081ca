"""GGUF's block types, one file each. `blocks.py` says what such a file holds."""
