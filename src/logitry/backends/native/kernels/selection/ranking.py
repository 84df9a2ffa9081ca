"""The best few of a row of scores, with no sort of the row.

A key packs a score and an index into an integer. Keys order by score, and then the lower index is the greater key.
"""

import math

from logitry.backends.native.constants import PANEL
from logitry.backends.native.kernels.language import LANES, kernel
from logitry.backends.native.kernels.vectors import (
    bits_float,
    count_bits,
    exp,
    float_bits,
    lane_max,
    lane_sum,
    lanes_above,
    larger,
    load,
    lowest_bit,
    splat,
)
from logitry.backends.native.memory import Floats, Longs

_INDEX_MASK = 0xFFFFFFFF


@kernel
def _monotonic(bits: int) -> int:
    """Its own inverse."""
    return bits ^ 0x7FFFFFFF if bits < 0 else bits


@kernel
def make_key(score: float, index: int) -> int:
    return _monotonic(float_bits(score)) << 32 | ~index & _INDEX_MASK


@kernel
def key_score(key: int) -> float:
    return bits_float(_monotonic(key >> 32))


@kernel
def key_index(key: int) -> int:
    return ~key & _INDEX_MASK


@kernel
def just_below(score: float) -> float:
    """A floor that lets `score` through."""
    return bits_float(_monotonic(_monotonic(float_bits(score)) - 2))  # 2, to pass both zeros


@kernel
def row_max(values: Floats, count: int) -> float:
    even = odd = splat(-math.inf)
    for i in range(0, count, 2 * LANES):
        even, odd = larger(even, load(values + i)), larger(odd, load(values + i + LANES))
    return lane_max(larger(even, odd))


@kernel
def log_total(values: Floats, count: int, peak: float) -> float:
    """log(sum(exp(values - peak)))"""
    total = 0.0
    for start in range(0, count, 16 * PANEL):  # short float32 sums, so that a large vocabulary loses nothing
        part = splat(0)
        for i in range(start, min(start + 16 * PANEL, count), LANES):
            part = part + exp(load(values + i) - peak)
        total += lane_sum(part)
    return math.log(total)


@kernel
def rank_of(values: Floats, count: int, score: float) -> int:
    rank = 1
    for i in range(0, count, LANES):
        rank += count_bits(lanes_above(load(values + i), score))
    return rank


@kernel
def partition_keys(keys: Longs, count: int, most: int) -> None:
    """Move the `most` greatest keys to the front, with the least of them last."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = keys[(low + high) >> 1], low, high
        while left <= right:
            while keys[left] > pivot:
                left += 1
            while keys[right] < pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                left, right = left + 1, right - 1
        if right < most - 1:
            low = left
        if most - 1 < left:
            high = right


@kernel
def best_keys(values: Floats, count: int, offset: float, floor: float, first_index: int, most: int, keys: Longs) -> int:
    """Write the keys of the best `most` of `values + offset` above `floor`, in no order, and return how many there are.

    Whenever twice as many have gathered, the worse half goes and the floor rises.
    """
    found = 0
    for start in range(0, count, PANEL):
        bits = 0
        for i in range(0, PANEL, LANES):
            bits |= lanes_above(load(values + start + i) + offset, floor) << i
        while bits:
            index = start + lowest_bit(bits)
            bits &= bits - 1
            keys[found] = make_key(values[index] + offset, first_index + index)
            found += 1
        if found >= 2 * most:
            partition_keys(keys, found, most)
            found, floor = most, key_score(keys[most - 1])
    if found > most:
        partition_keys(keys, found, most)
    return min(found, most)


@kernel
def sort_keys(keys: Longs, count: int) -> None:
    """Greatest first. A Shell sort."""
    gap = count
    while gap > 1:
        gap = max(gap * 3 // 7, 1)
        for end in range(gap, count):
            key, place = keys[end], end
            while place >= gap and keys[place - gap] < key:
                keys[place] = keys[place - gap]
                place -= gap
            keys[place] = key
