"""How a backend reads a model's tensors, and random ones for a model that has none."""

import zlib
from typing import Protocol

import ml_dtypes
import numpy as np

from logitry.models.spec import Norm, Tensor


class Weights(Protocol):
    def read(self, tensor: Tensor) -> np.ndarray:
        """A read-only view in bfloat16, float16 or float32. Only the part that is used takes up memory, and only
        while the view lives, so read a large tensor anew for each part of it.
        """


def read_floats(weights: Weights, tensor: Tensor) -> np.ndarray:
    return weights.read(tensor).astype(np.float32)


def norm_factors(weights: Weights, norm: Norm, width: int) -> np.ndarray:
    """What the norm multiplies by, in float32."""
    return read_floats(weights, norm.weight) + norm.offset if norm.weight else np.ones(width, np.float32)


class DummyWeights:
    """Random, and the same in every process. A vector that is not a bias is all ones."""

    def __init__(self) -> None:
        self._noise = np.random.default_rng(0).normal(0, 0.02, 1 << 22).astype(ml_dtypes.bfloat16)

    def read(self, tensor: Tensor) -> np.ndarray:
        shape = tensor.stored_shape
        if len(shape) == 1 and not tensor.name.endswith("bias"):
            return tensor.within(np.ones(shape, np.float32))
        # Each row is the noise from a slightly later start, which is far quicker than drawing every weight.
        steps = (1009, 3, 1)[-len(shape) :]
        start = zlib.crc32(tensor.name.encode()) % (1 << 20)
        end = start + int(np.dot(shape, steps))
        noise = self._noise if end <= len(self._noise) else np.resize(self._noise, end)
        return tensor.within(np.ndarray(shape, noise.dtype, noise.view(np.uint16), 2 * start, [2 * s for s in steps]))
