"""Compiling the kernels and tiles for the processor at hand, and keeping the result."""
