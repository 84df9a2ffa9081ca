"""The controls that are given as words and phrases, turned into the arrays that the backends read."""
