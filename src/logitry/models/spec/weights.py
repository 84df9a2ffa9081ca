"""The leaves of a model: where each weight is stored, and the small functions that ops are made of."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Tensor:
    """Where a weight is stored: a named tensor, or a view of one."""

    name: str
    stored_shape: tuple[int, ...]
    views: tuple[int | range | tuple[int, ...] | Literal["transpose", "flatten"], ...] = ()
    stored_type: str | None = None  # as GGUF names it; None in plain safetensors

    def at(self, index: int) -> "Tensor":
        return replace(self, views=(*self.views, index))

    def rows(self, start: int, stop: int, step: int = 1) -> "Tensor":
        return replace(self, views=(*self.views, range(start, stop, step)))

    def reordered(self, rows: Iterable[int]) -> "Tensor":
        return replace(self, views=(*self.views, tuple(rows)))

    def transposed(self) -> "Tensor":
        return replace(self, views=(*self.views, "transpose"))

    def flattened(self) -> "Tensor":
        """As a matrix with the same rows."""
        return replace(self, views=(*self.views, "flatten"))

    def within(self, stored: np.ndarray) -> np.ndarray:
        for view in self.views:
            if isinstance(view, range):
                stored = stored[view.start : view.stop : view.step]
            elif isinstance(view, tuple):
                stored = stored[list(view)]
            elif view == "flatten":
                stored = stored.reshape(len(stored), -1)
            else:
                stored = stored.T if view == "transpose" else stored[view]
        return stored

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.views:
            return self.stored_shape
        # A range has a reordering's shape, and copies nothing.
        views = tuple(range(len(view)) if isinstance(view, tuple) else view for view in self.views)
        return replace(self, views=views).within(np.broadcast_to(0, self.stored_shape)).shape


@dataclass(frozen=True)
class Bounds:
    low: Tensor  # a scalar
    high: Tensor


@dataclass(frozen=True)
class Linear:
    """(x @ weight.T + bias) * scale, where x and the result are clipped to any bounds."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None
    scale: float = 1.0
    input_bounds: Bounds | None = None
    output_bounds: Bounds | None = None

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def rows(self, start: int, stop: int, step: int = 1) -> "Linear":
        """Some of the outputs, where a checkpoint keeps several projections in one tensor."""
        bias = self.bias and self.bias.rows(start, stop, step)
        return replace(self, weight=self.weight.rows(start, stop, step), bias=bias)

    def split(self, *sizes: int) -> list["Linear"]:
        return [self.rows(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]


@dataclass(frozen=True)
class Embedding:
    """table[index] * scale"""

    table: Tensor  # [entries, width]
    scale: float = 1.0


@dataclass(frozen=True)
class Sinusoids:
    """Embeddings of positions that are computed: the sines of (position + offset) * frequencies, then the cosines."""

    frequencies: tuple[float, ...]
    offset: int = 0

    def table(self, positions: int) -> np.ndarray:
        angles = np.arange(self.offset, self.offset + positions)[:, None] * np.array(self.frequencies)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@dataclass(frozen=True)
class RelativeBias:
    """A score gains weight[bucket, head]. `buckets` lists the key's position less the query's, from -reach to reach,
    and its ends also serve beyond.
    """

    weight: Tensor  # [buckets, heads]
    buckets: tuple[int, ...]

    @property
    def reach(self) -> int:
        return len(self.buckets) // 2


@dataclass(frozen=True)
class Norm:
    """x / sqrt(mean(x * x) + epsilon) * (offset + weight) + bias. A layer norm is `centred`: x first loses its mean."""

    weight: Tensor | None  # None stands for ones
    epsilon: float
    offset: float = 0.0
    bias: Tensor | None = None
    centred: bool = False


@dataclass(frozen=True)
class Rope:
    """With n frequencies, a head's pair (i, i + n) turns by position * frequencies[i] and is scaled by `magnitude`.

    A head's values from 2n on stay as they are. Then a whole query is scaled by `query_factors`.

    With `axes`, a token of an image has the position of the image's first, and some pairs turn further by its row or
    column. The text after the image goes on from the furthest of those.
    """

    frequencies: tuple[float, ...]
    magnitude: float = 1.0
    query_growth: float = 0.0
    growth_period: int = 1
    axes: tuple[int, ...] = ()  # for each pair: 1 adds the row, 2 the column, and 0 neither

    def angles(self, positions: int) -> np.ndarray:
        """[positions, n], multiplied in float32 as the models were trained."""
        return np.arange(positions, dtype=np.float32)[:, None] * np.array(self.frequencies, np.float32)

    def query_factors(self, positions: int) -> np.ndarray:
        return 1 + self.query_growth * np.log1p(np.arange(positions) // self.growth_period)


@dataclass(frozen=True)
class Activation:
    """f(x), or in a gated unit f(gate) * (up + shift), with the gate at most `limit` and up within ±`limit`.

    `silu` is x * sigmoid(slope * x), and `gelu` has the tanh approximation, which `exact_gelu` has not.
    """

    kind: Literal["silu", "gelu", "exact_gelu", "relu", "squared_relu"]
    slope: float = 1.0
    limit: float = math.inf
    shift: float = 0.0
