"""When segments and words were said, in seconds from their window's start."""

import itertools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitry.speech.tokenizer import TIMESTAMP_SECONDS

_MEDIAN_WIDTH = 7


class Stretch(NamedTuple):
    start: float
    end: float | None  # None if the output ended before it did
    tokens: list[int]


def between_timestamps(tokens: Sequence[int], first_timestamp: int) -> list[Stretch]:
    """An output with no timestamps is one stretch."""
    stretches, start, held = [], 0.0, []
    for token in tokens:
        if token < first_timestamp:
            held.append(token)
            continue
        time = (token - first_timestamp) * TIMESTAMP_SECONDS
        stretches += [Stretch(start, time, held)] * bool(held)
        start, held = time, []
    return stretches + [Stretch(start, None, held)] * bool(held)


def word_places(pieces: Sequence[bytes], has_spaces: bool) -> list[range]:
    """The tokens of each word, with its punctuation. Where no spaces part words, each whole token counts as one."""
    starts: list[int] = []
    for place, piece in enumerate(pieces):
        begins = piece[:1].isspace() or not (has_spaces or is_inside_character(piece))
        starts += [place] * (begins or not place)
    bounds = itertools.pairwise([*starts, len(pieces)])
    starts = [start for start, stop in bounds if is_spoken(b"".join(pieces[start:stop]))]
    return list(itertools.starmap(range, itertools.pairwise([0, *starts[1:], len(pieces)])))


def is_inside_character(piece: bytes) -> bool:
    return bool(piece) and piece[0] & 0xC0 == 0x80


def is_spoken(piece: bytes) -> bool:
    return any(unicodedata.category(character)[0] not in "PZC" for character in piece.decode(errors="replace"))


def token_starts(weights: np.ndarray, first_row: int) -> np.ndarray:
    """From the alignment heads' attention [heads, tokens, positions], the time of each token from `first_row` on."""
    standard = (weights - weights.mean(axis=1, keepdims=True)) / (weights.std(axis=1, keepdims=True) + 1e-12)
    return _path_entries(-_running_median(standard[:, first_row:]).mean(axis=0, dtype=np.float64)) * TIMESTAMP_SECONDS


def _running_median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. Half a bubble sort of shifted copies is much quicker than `np.median`."""
    half, length = _MEDIAN_WIDTH // 2, values.shape[-1]
    padded = np.pad(values, [(0, 0), (0, 0), (half, half)], "reflect")
    shifts = [padded[..., shift : shift + length] for shift in range(_MEDIAN_WIDTH)]
    for last in range(_MEDIAN_WIDTH - 1, half - 1, -1):
        for i in range(last):
            shifts[i : i + 2] = np.minimum(shifts[i], shifts[i + 1]), np.maximum(shifts[i], shifts[i + 1])
    return shifts[half]


def _path_entries(costs: np.ndarray) -> np.ndarray:
    """Dynamic time warping: the column at which the cheapest path from corner to corner enters each row."""
    rows, columns = costs.shape
    totals, offers = costs[0].cumsum(), np.zeros_like(costs)
    is_diagonal = np.zeros(costs.shape, bool)
    for row in range(1, rows):
        diagonal, sums = np.append(np.inf, totals[:-1]), costs[row].cumsum()
        is_diagonal[row] = diagonal <= totals
        offers[row] = np.minimum(diagonal, totals) - (sums - costs[row])  # of entering here, less the way so far
        totals = sums + np.minimum.accumulate(offers[row])
    entries, column = np.zeros(rows, int), columns - 1
    for row in range(rows - 1, 0, -1):
        entries[row] = offers[row, : column + 1].argmin()
        column = entries[row] - is_diagonal[row, entries[row]]
    return entries
