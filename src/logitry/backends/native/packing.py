"""Weights in the order in which the tiles read them."""

import ml_dtypes
import numpy as np

from logitry.backends.native.records import BFLOAT16, FLOAT32, INT8, INT8_INPUT_BYTES, STRIP
from logitry.backends.native.target import Target

STORED_TYPES = {FLOAT32: np.float32, BFLOAT16: ml_dtypes.bfloat16}
GROUP_BYTES = {FLOAT32: 4 * STRIP * STRIP, BFLOAT16: 2 * STRIP * STRIP, INT8: STRIP * STRIP}  # STRIP inputs of a strip
# Under INT8, each group of inputs is multiplied by this matrix, which spreads an outlier over the group, and the
# weights by its inverse.
HADAMARD = 1 - 2 * (np.bitwise_count(np.arange(STRIP) & np.arange(STRIP)[:, None]) & 1).astype(np.float32)
_SLAB_STRIPS = 8  # converted at a time, so that the temporary arrays stay in the cache


def padded(size: int) -> int:
    return -(-size // STRIP) * STRIP


def pad(array: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Zeros after each axis, up to `shape` or else to a multiple of STRIP."""
    shape = shape or tuple(map(padded, array.shape))
    if array.shape == shape:
        return array
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def pad_heads(array: np.ndarray, head_width: int) -> np.ndarray:
    """Pad each head along the first axis. Its halves are padded apart, so that a rotation still pairs them."""
    if head_width % STRIP == 0:
        return array
    parts = 1 if head_width % 2 else 2
    split = array.reshape(-1, head_width // parts, *array.shape[1:])
    return pad(split, (len(split), padded(head_width) // parts, *array.shape[1:])).reshape(-1, *array.shape[1:])


def input_bytes(width: int, precision: int, target: Target) -> int:
    """Of a row of encoded inputs."""
    paired = precision == BFLOAT16 and target.multiplies_bfloat16
    return padded(width) // STRIP * (INT8_INPUT_BYTES if precision == INT8 else STRIP * (2 if paired else 4))


def pack(matrix: np.ndarray, packed: np.ndarray, precision: int, target: Target) -> np.ndarray | None:
    """From [outputs, inputs] into the bytes [strips, depth, GROUP_BYTES]. Under INT8, returns each output's scale."""
    scales = np.empty((len(packed), STRIP, 1, 1), np.float32)
    for first in range(0, len(packed), _SLAB_STRIPS):
        strips = slice(first, first + _SLAB_STRIPS)
        into, slab = packed[strips], pad(matrix[first * STRIP : strips.stop * STRIP])
        slab = np.ascontiguousarray(slab, STORED_TYPES.get(precision, np.float32)).reshape(len(into), STRIP, -1, STRIP)
        if precision == INT8:
            slab = slab @ (HADAMARD / STRIP)
            scales[strips] = np.maximum(np.abs(slab).max(axis=(2, 3), keepdims=True), 1e-30) / 127
            slab = np.rint(slab / scales[strips]).astype(np.int8).view(np.uint8)
            slab ^= 128 * target.has_vnni  # which takes them unsigned
        if precision == BFLOAT16 and not target.multiplies_bfloat16:
            # A word holds one input's weights for two outputs a vector apart, which a shift and a mask set free.
            halves = slab.view(np.uint16).reshape(len(into), -1, 2, target.lanes, slab.shape[2], STRIP)
            source = halves.transpose(0, 4, 5, 1, 3, 2)
        else:  # a word holds consecutive inputs of one output
            source = slab.view(np.uint32).transpose(0, 2, 3, 1)
        into.view(source.dtype).reshape(source.shape)[:] = source
    return scales.ravel() if precision == INT8 else None
