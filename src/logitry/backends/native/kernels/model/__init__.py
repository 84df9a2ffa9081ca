"""The kernels that run a stack."""
