"""What a model keeps of its tokens. Each kind has the interface of `cache.py`, and `manager.py` joins them."""
