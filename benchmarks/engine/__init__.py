"""The engine against the machine's limits, and as its work grows."""
