"""A model that sees, against other engines."""
