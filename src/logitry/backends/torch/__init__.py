"""The backend for torch devices. `portable` and `fused` hold the same operations, in torch and in Triton."""
