"""int8, quantised while loading, with one scale for each output.

Each PANEL inputs are multiplied by a Hadamard matrix, which spreads an outlier over them all, and then get a scale of
their own. The weights are multiplied by its inverse.
"""

import numpy as np

from logitry.backends.native.constants import INT8, PANEL
from logitry.backends.native.formats.integer import Fields, IntegerFormat

_HADAMARD = 1 - 2 * (np.bitwise_count(np.arange(PANEL) & np.arange(PANEL)[:, None]) & 1).astype(np.float32)


class Int8(IntegerFormat):
    name = "int8"
    dtype = np.float32
    input_encoding = INT8
    is_rotated = True
    bits, block = 8, PANEL

    def example_fields(self) -> Fields:
        return {}

    def pack(self, slab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rotated = slab.reshape(len(slab) // PANEL, PANEL, -1, PANEL) @ (_HADAMARD / PANEL)
        scales = np.maximum(np.abs(rotated).max(axis=(2, 3), keepdims=True), 1e-30) / 127
        rotated /= scales
        levels = np.rint(rotated, out=rotated).astype(np.int8).view(np.uint32)
        return self.arrange({}, levels.transpose(0, 2, 3, 1).reshape(-1, PANEL // 4, PANEL)), scales.ravel()
