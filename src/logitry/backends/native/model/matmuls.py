"""The model's matmuls. Their weights lie in one buffer, in the order in which a step reads them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from logitry.backends.native.constants import PANEL
from logitry.backends.native.formats import WeightFormat
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.records.ops import Matmul, Operand, Rows
from logitry.models.files.weights import Weights

Inputs = Callable[[int], Rows]  # an op's input in a given encoding, for which the first call adds a phase
# As the tiles read them. What is unpacked for a few rows must stay in the first-level cache.
_CHUNK_BYTES, _UNPACKED_CHUNK_BYTES, _JOINED_BYTES = 26_000, 18_000, 76_000
_STREAMED_BYTES = 80_000
_SLAB_BYTES = 1 << 19  # packed at a time, so that the temporary arrays stay in the cache
_MOST_LOADERS = 8


class _Planned(NamedTuple):
    matmul: Matmul
    matrices: Sequence[Matrix]
    formats: list[WeightFormat]  # of each panel
    starts: np.ndarray  # of each panel in a matrix, and its end


class _Slab(NamedTuple):
    matrix: Matrix
    format: WeightFormat
    rows: slice
    packed: np.ndarray
    scales: np.ndarray


class Matmuls:
    def __init__(self, weights: Weights, library: Library, threads: int) -> None:
        self._weights, self._library, self._threads = weights, library, threads
        self._planned: list[_Planned] = []

    def add(
        self, matrices: Sequence[Matrix], formats: list[WeightFormat], inputs: Sequence[Inputs], padding: float
    ) -> Matmul:
        """A matmul with matrices of one shape, which `load` will pack. Its padded outputs come out as `padding`.

        Each panel has its format and its inputs.
        """
        depth, unit_panels = matrices[0].inputs // PANEL, matrices[0].unit_panels
        pairs = list(zip(formats, inputs, strict=True))
        distinct = list(dict.fromkeys(pairs))
        starts = depth * np.cumsum([0, *(each.square_bytes for each in formats)])
        bias = np.stack([matrix.bias(self._weights, padding) for matrix in matrices])
        matmul = Matmul(
            operands=Operand.array_of([self._operand(it, depth, source(it.input_encoding)) for it, source in distinct]),
            matrix_bytes=int(starts[-1]),
            depth=depth,
            units=len(formats) // unit_panels,
            unit_panels=unit_panels,
            bias=bias if bias.any() else None,
        )
        if len(distinct) > 1:
            matmul.set(panel_operands=np.array(list(map(distinct.index, pairs)), np.uint8), panel_starts=starts)
        if any(linear.output_bounds for linear, _ in matrices[0].parts):
            matmul.set(bounds=np.concatenate([matrix.bounds(self._weights) for matrix in matrices]))
        self._planned.append(_Planned(matmul, matrices, formats, starts))
        return matmul

    def load(self) -> None:
        ends = np.cumsum([len(planned.matrices) * planned.starts[-1] for planned in self._planned])
        buffers = np.split(allocate(int(ends[-1]), np.uint8), ends[:-1])
        slabs: list[_Slab] = []
        for planned, buffer in zip(self._planned, buffers, strict=True):
            scales = np.stack([matrix.scales() for matrix in planned.matrices])
            is_scaled = any(each.is_rotated for each in planned.formats) or (scales != 1).any()
            planned.matmul.set(weights=buffer, scales=scales if is_scaled else None)
            slabs += _slabs(planned, buffer.reshape(len(scales), -1), scales)
        for planned, following in pairwise([*self._planned, self._planned[0]]):
            home_panels = following.matmul.units // self._threads * following.matmul.unit_panels
            planned.matmul.set(next_weights=following.matmul.weights, next_home_bytes=following.starts[home_panels])
        with ThreadPoolExecutor(min(self._threads, _MOST_LOADERS)) as pool:
            referenced = np.fromiter(pool.map(self._fill, slabs), object)
        for planned in self._planned:
            planned.matmul.set(referenced=referenced)
        self._planned = []

    def _operand(self, weight_format: WeightFormat, depth: int, source: Rows) -> Operand:
        assert source.encoding == weight_format.input_encoding

        def squares_in(chunk_bytes: int, square_bytes: int) -> int:
            groups = depth // weight_format.group_squares
            chunks = -(-groups // max(round(chunk_bytes / (weight_format.group_squares * square_bytes)), 1))
            return -(-groups // chunks) * weight_format.group_squares

        packed, unpacked = weight_format.square_bytes, weight_format.unpacked_bytes
        chunk = (_UNPACKED_CHUNK_BYTES, unpacked) if weight_format.unpacked_from == 1 else (_CHUNK_BYTES, packed)
        return Operand(
            inputs=source.data,
            stride=source.stride,
            encoded_bytes=source.panel_bytes,
            tiles=self._library.tiles(weight_format),
            square_bytes=packed,
            tile_rows=weight_format.tile_rows,
            unpacked_from=weight_format.unpacked_from,
            chunk_depth=squares_in(*chunk),
            joined_depth=squares_in(_JOINED_BYTES, unpacked or packed),
            stream_depth=squares_in(_STREAMED_BYTES, packed),
        )

    def _fill(self, slab: _Slab) -> np.ndarray | None:
        data, scales, referenced = slab.matrix.pack(self._weights, slab.format, slab.rows)
        slab.packed.view(data.dtype).reshape(data.shape)[:] = data
        slab.scales[:] *= scales
        return referenced


def _slabs(planned: _Planned, packed: np.ndarray, scales: np.ndarray) -> Iterator[_Slab]:
    for weight_format, run in groupby(range(len(planned.formats)), planned.formats.__getitem__):
        panels, step = list(run), -(-_SLAB_BYTES // (planned.matmul.depth * weight_format.square_bytes))
        for matrix, buffer, factors in zip(planned.matrices, packed, scales, strict=True):
            for first in panels[::step]:
                end = min(first + step, panels[-1] + 1)
                rows, into = slice(first * PANEL, end * PANEL), buffer[planned.starts[first] : planned.starts[end]]
                yield _Slab(matrix, weight_format, rows, into, factors[rows])
