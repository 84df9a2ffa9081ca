"""Attention's heads as integers: a head's levels, and then one float.

16-bit integers multiply twice as fast as floats, and their sums are exact. The scales keep those sums inside 32 bits:
a query's and a key's bound their lengths, and a value's its largest level. The float is a query's or a key's scale, and
the logarithm of a value's, which is added to the scores.

Under HEAD_INT8, each PANEL values are first rotated as `formats/int8.py` describes, and value i shares 16 bits with
value i + PANEL // 2, which takes the high byte.

A latent key is a value too, so it ends with both floats, the value's first. Its rotated part, which may be far larger
than the latent whose scale it shares, always has 16 bits.
"""

import math

from logitry.backends.native.constants import HEAD_INT8, KEY, PANEL, QUERY, VALUE, VALUE_LEVELS
from logitry.backends.native.kernels.language import LANES, as_floats, f32, kernel
from logitry.backends.native.kernels.model.encoding import rotate_panel
from logitry.backends.native.kernels.vectors import (
    fma,
    lane_max,
    lane_sum,
    larger,
    load,
    magnitude,
    splat,
    store_byte_pairs,
    store_int16,
)
from logitry.backends.native.memory import Bytes, Floats

_LENGTH = 32_700  # with room for rounding


@kernel
def rotate(values: Floats, size: int) -> None:
    """Twice over, it multiplies by PANEL."""
    for start in range(0, size, PANEL):
        rotate_panel(values + start, values + start)


@kernel
def _length(values: Floats, size: int) -> float:
    squares = splat(0)
    for i in range(0, size, LANES):
        squares = fma(load(values + i), load(values + i), squares)
    return math.sqrt(lane_sum(squares))


@kernel
def _peak(values: Floats, size: int) -> float:
    peaks = splat(0)
    for i in range(0, size, LANES):
        peaks = larger(peaks, magnitude(load(values + i)))
    return lane_max(peaks)


@kernel
def _store_levels(target: Bytes, values: Floats, size: int, inverse: float, in_bytes: bool) -> None:
    if in_bytes:
        for start in range(0, size, PANEL):
            for i in range(0, PANEL // 2, LANES):
                low, high = load(values + (start + i)), load(values + (start + i + PANEL // 2))
                store_byte_pairs(target + (start + 2 * i), low * inverse, high * inverse)
    else:
        for i in range(0, size, LANES):
            store_int16(target + 2 * i, load(values + i) * inverse)


@kernel
def store_integer_head(target: Bytes, values: Floats, size: int, kind: int, cache_encoding: int) -> None:
    """It may overwrite the values."""
    if cache_encoding == HEAD_INT8:
        rotate(values, size)
    in_bytes = cache_encoding == HEAD_INT8 and kind != QUERY
    if in_bytes or kind == VALUE:
        scale = _peak(values, size) / f32(127 if in_bytes else VALUE_LEVELS)
    else:
        scale = _length(values, size) / f32(_LENGTH)
    scale = max(scale, f32(1e-15))
    _store_levels(target, values, size, f32(1) / scale, in_bytes)
    if in_bytes:
        scale /= f32(PANEL)
    as_floats(target + (size if in_bytes else 2 * size))[0] = scale if kind in (QUERY, KEY) else math.log(scale)


@kernel
def store_integer_latent(target: Bytes, values: Floats, latent: int, size: int, cache_encoding: int) -> None:
    in_bytes = cache_encoding == HEAD_INT8
    if in_bytes:
        rotate(values, size)
    scale = _peak(values, latent) / f32(127 if in_bytes else VALUE_LEVELS)
    scale = max(scale, _length(values, size) / f32(_LENGTH), f32(1e-15))
    rest = target + (latent if in_bytes else 2 * latent)
    _store_levels(target, values, latent, f32(1) / scale, in_bytes)
    _store_levels(rest, values + latent, size - latent, f32(1) / scale, False)
    if in_bytes:
        scale /= f32(PANEL)
    floats = as_floats(rest + 2 * (size - latent))
    floats[0], floats[1] = math.log(scale), scale
