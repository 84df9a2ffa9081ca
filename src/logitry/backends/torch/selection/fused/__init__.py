"""Selection as Triton kernels, which read every control from device memory, so that one graph serves a bucket."""
