"""Logitry beside other engines, on the same model and prompts: `python -m benchmarks.compare --help`."""
