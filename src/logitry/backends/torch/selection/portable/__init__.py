"""Selection in torch's own operations, for any device and every control."""
