"""The arguments of the kernels, as structs that Python fills in."""
