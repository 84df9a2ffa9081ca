"""The kernels that go from logits to the next step's rows."""
