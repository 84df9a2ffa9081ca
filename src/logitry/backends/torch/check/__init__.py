"""Before a GPU's kernels and graphs serve anyone, they are checked against the portable operations."""
