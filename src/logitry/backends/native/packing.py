"""A matmul's matrix, put together from the spec's Linears and packed a few panels at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from logitry.backends.native.constants import PANEL, padded
from logitry.backends.native.formats import Format
from logitry.models.files.weights import Weights, read_floats
from logitry.models.spec import Linear


@dataclass(frozen=True)
class Matrix:
    """Whatever no Linear fills is zero. Each unit's rows come from consecutive outputs of each Linear."""

    parts: Sequence[tuple[Linear, np.ndarray]]  # and the row that each of its outputs takes
    outputs: int  # padded
    inputs: int
    unit_panels: int = 1
    columns: np.ndarray | None = None  # the column that each input takes, unless it is its own
    input_factors: np.ndarray | None = None  # the weights are multiplied by these

    @classmethod
    def of(cls, *linears: Linear) -> Self:
        """Of one Linear, or of several of one shape, whose panels then alternate."""
        count, (panels, within) = len(linears), np.divmod(np.arange(linears[0].outputs), PANEL)
        parts = [(linear, (count * panels + turn) * PANEL + within) for turn, linear in enumerate(linears)]
        return cls(parts, count * padded(linears[0].outputs), padded(linears[0].inputs), count)

    def scales(self) -> np.ndarray:
        scales = np.ones(self.outputs, np.float32)
        for linear, rows in self.parts:
            scales[rows] = linear.scale
        return scales

    def bias(self, weights: Weights, padding: float) -> np.ndarray:
        bias = np.full(self.outputs, padding, np.float32)
        for linear, rows in self.parts:
            bias[rows] = read_floats(weights, linear.bias) * linear.scale if linear.bias else 0
        return bias

    def pack(self, weights: Weights, weight_format: Format, first_row: int, into: np.ndarray) -> np.ndarray | float:
        """Fill the bytes [panels, depth, square_bytes] from this row on, and return the format's scales."""
        slab = np.zeros((len(into) * PANEL, self.inputs), weight_format.dtype)
        bits = f"u{slab.itemsize}"  # numpy moves integers far faster than bfloat16
        for linear, rows in self.parts:
            if (inside := np.flatnonzero((rows >= first_row) & (rows < first_row + len(slab)))).size:
                values = np.asarray(weights.read(linear.weight)[inside[0] : inside[-1] + 1], slab.dtype)
                if self.input_factors is not None:
                    values = values * self.input_factors
                places = rows[inside] - first_row
                index = (places, slice(linear.inputs)) if self.columns is None else np.ix_(places, self.columns)
                slab.view(bits)[index] = values.view(bits)
        arranged, scales = weight_format.pack(slab.reshape(len(into), PANEL, -1, PANEL))
        into.view(arranged.dtype).reshape(arranged.shape)[:] = arranged
        return scales
