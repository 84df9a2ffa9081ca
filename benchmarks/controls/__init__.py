"""What the decoding controls cost and save."""
