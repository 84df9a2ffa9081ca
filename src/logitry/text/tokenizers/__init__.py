"""The tokenizer that transformers or llama.cpp would build from a model's files."""
