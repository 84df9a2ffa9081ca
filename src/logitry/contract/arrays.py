"""Arrays that cross to a backend: their types, bit masks and joined ranges."""

from typing import Annotated, Any

import numpy as np

# A backend reads the type of a control's array from its annotation.
Int32s = Annotated[np.ndarray, "int32"]
Float32s = Annotated[np.ndarray, "float32"]
UInt8s = Annotated[np.ndarray, "uint8"]


def bit_mask(flags: np.ndarray) -> np.ndarray:
    """int32 words, in which bit i % 32 of word i // 32 is flag i."""
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 4, np.uint8)).view(np.int32)


def has_bits(mask: np.ndarray, places: Any) -> Any:
    """For one place, or an array of them."""
    return mask[places >> 5] >> (places & 31) & 1 != 0


def clear_bit(mask: np.ndarray, place: int) -> None:
    mask.view(np.uint8)[place >> 3] &= 255 - (1 << (place & 7))


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each range(start, start + count), joined."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
