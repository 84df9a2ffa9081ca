"""Choices and catalogues: lists of items with ids and tags, and the constraints that hold an output to them."""
