"""The library: LLM and AsyncLLM, and the path of a request from them to the engine and back."""
