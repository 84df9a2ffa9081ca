"""A GGUF file as a model: its metadata becomes a family's config, and that family's spec takes the file's tensors."""
