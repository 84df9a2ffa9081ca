"""The model's matmuls. Their weights lie in one buffer, in the order in which a step reads them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitry.backends.native.constants import PANEL
from logitry.backends.native.formats import Format
from logitry.backends.native.memory import allocate
from logitry.backends.native.packing import Matrix
from logitry.backends.native.records.ops import Matmul
from logitry.models.files.weights import Weights

_CHUNK_BYTES = 26_000  # also how far ahead the weights are prefetched
_SLAB_WEIGHTS = 1 << 18  # packed at a time, so that the temporary arrays stay in the cache
_MOST_LOADERS = 8


class _Planned(NamedTuple):
    matmul: Matmul
    matrices: Sequence[Matrix]
    format: Format

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of Matmul.weights."""
        first = self.matrices[0]
        return len(self.matrices), first.outputs // PANEL, first.inputs // PANEL, self.format.square_bytes


class _Slab(NamedTuple):
    matrix: Matrix
    format: Format
    first_row: int
    packed: np.ndarray
    scales: np.ndarray


class Matmuls:
    def __init__(self, weights: Weights, threads: int) -> None:
        self._weights = weights
        self._threads = threads
        self._planned: list[_Planned] = []

    def add(self, matrices: Sequence[Matrix], weight_format: Format, padding: float) -> Matmul:
        """A matmul with matrices of one shape, which `load` will pack. Its padded outputs come out as `padding`."""
        self._planned.append(planned := _Planned(Matmul(), matrices, weight_format))
        (_, panels, depth, square_bytes), unit_panels = planned.shape, matrices[0].unit_panels
        chunks = -(-depth // max(_CHUNK_BYTES // square_bytes, 1))
        bias = np.stack([matrix.bias(self._weights, padding) for matrix in matrices])
        return planned.matmul.set(
            depth=depth,
            square_bytes=square_bytes,
            chunk_depth=-(-depth // chunks),
            units=panels // unit_panels,
            unit_panels=unit_panels,
            bias=bias if bias.any() else None,
        )

    def load(self) -> None:
        ends = np.cumsum([np.prod(planned.shape) for planned in self._planned])
        buffers = np.split(allocate(int(ends[-1]), np.uint8), ends[:-1])
        slabs: list[_Slab] = []
        for planned, buffer in zip(self._planned, buffers, strict=True):
            scales = np.stack([matrix.scales() for matrix in planned.matrices])
            is_scaled = planned.format.is_quantised or (scales != 1).any()
            planned.matmul.set(weights=buffer, scales=scales if is_scaled else None)
            slabs += _slabs(planned, buffer.reshape(planned.shape), scales)
        matmuls = [planned.matmul for planned in self._planned]
        for matmul, following in pairwise([*matmuls, matmuls[0]]):
            unit_bytes = following.unit_panels * following.depth * following.square_bytes
            matmul.set(next_weights=following.weights, next_home_bytes=following.units // self._threads * unit_bytes)
        self._planned = []
        with ThreadPoolExecutor(min(self._threads, _MOST_LOADERS)) as pool:
            list(pool.map(self._fill, slabs))

    def _fill(self, slab: _Slab) -> None:
        slab.scales[:] *= slab.matrix.pack(self._weights, slab.format, slab.first_row, slab.packed)


def _slabs(planned: _Planned, packed: np.ndarray, scales: np.ndarray) -> Iterator[_Slab]:
    for matrix, panels, factors in zip(planned.matrices, packed, scales, strict=True):
        step = matrix.unit_panels * -(-_SLAB_WEIGHTS // (matrix.unit_panels * PANEL * matrix.inputs))
        for first in range(0, len(panels), step):
            rows = slice(first * PANEL, (first + step) * PANEL)
            yield _Slab(matrix, planned.format, rows.start, panels[first : first + step], factors[rows])
