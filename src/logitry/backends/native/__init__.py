"""The CPU backend: kernels compiled for the processor at hand, run by a pool of threads."""
