"""What becomes of a matmul's outputs, while they are still in the cache."""

import math

from logitry.backends.native.constants import (
    ACTIVATE,
    CACHE_LINE,
    OTHER_ROWS,
    PANEL,
    PLAIN,
    STAGED_PANELS,
    TO_HEADS,
    TO_QUERY_PAIRS,
    UNGATED,
)
from logitry.backends.native.kernels.language import LANES, Vector, f32, kernel, prefetch_to_write
from logitry.backends.native.kernels.model.encoding import floats_of, write_column
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.heads import head_place, store_head, store_query_pair
from logitry.backends.native.kernels.vectors import exp, fma, larger, load, magnitude, smaller, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.ops import ACTIVATION_KINDS, ActivationRecord, Matmul

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)  # as 1 + tanh(x) is 2 * sigmoid(2 * x)
_GELU, _EXACT_GELU, _RELU, _SQUARED_RELU = map(ACTIVATION_KINDS.index, ("gelu", "exact_gelu", "relu", "squared_relu"))


@kernel
def soft_cap(values: Floats, count: int, cap: float) -> None:
    """x becomes cap * tanh(x / cap)."""
    slope = f32(2) / cap
    for i in range(0, count, LANES):
        store(values + i, gated(splat(f32(2) * cap), load(values + i) * slope) - cap)


@kernel
def _exact_gelu(x: Vector) -> Vector:
    """With the tail of the normal distribution by Abramowitz and Stegun's 26.2.17, which is good to 7.5e-8."""
    size = magnitude(x)
    t = splat(1) / (size * 0.2316419 + 1)
    series = fma(
        fma(fma(t * 1.330274429 - 1.821255978, t, splat(1.781477937)), t, splat(-0.356563782)), t, splat(0.31938153)
    )
    return larger(x, splat(0)) - size * exp(x * x * -0.5) * 0.3989422804 * t * series


@kernel
def _activate(activation: ActivationRecord, values: Floats, ups: Floats) -> None:
    kind, slope, limit, shift = activation.kind, activation.slope, activation.limit, activation.shift
    is_gated = activation.gating != UNGATED
    for i in range(0, PANEL, LANES):
        x = smaller(load(values + i), splat(limit))
        if kind == _RELU:
            x = larger(x, splat(0))
        elif kind == _SQUARED_RELU:
            x = larger(x, splat(0)) * x
        elif kind == _EXACT_GELU:
            x = _exact_gelu(x)
        else:
            x = gated(x, (x * x * 0.044715 + 1) * x * _GELU_SLOPE if kind == _GELU else x * slope)
        if is_gated:
            x = x * (larger(smaller(load(ups + i), splat(limit)), splat(-limit)) + shift)
        store(values + i, x)


@kernel
def prefetch_targets(matmul: Matmul, unit: int, first_row: int, end_row: int) -> None:
    """They were last read by another core, or long ago."""
    for row in range(first_row, end_row):
        if matmul.epilogue == TO_HEADS:
            place, size = head_place(matmul.heads, unit, row)
        elif matmul.epilogue == TO_QUERY_PAIRS:
            place, size = head_place(matmul.heads, 2 * unit, row)[0], 2 * matmul.heads.query_bytes
        else:
            size = matmul.target.panel_bytes
            place = matmul.target.data + (row * matmul.target.stride + unit * size)
        for offset in range(0, size, CACHE_LINE):
            prefetch_to_write(place + offset)


@kernel
def _adjust(matmul: Matmul, first_column: int, columns: int, values: Floats, rows: int) -> None:
    for column in range(0, columns if matmul.scales else 0, LANES):
        scales = load(matmul.scales + (first_column + column))
        for row in range(rows):
            i = row * columns + column
            store(values + i, load(values + i) * scales)
    if matmul.softcap:
        soft_cap(values, rows * columns, matmul.softcap)
    for column in range(0, columns if matmul.bias else 0, LANES):
        bias = load(matmul.bias + (first_column + column))
        for row in range(rows):
            i = row * columns + column
            store(values + i, load(values + i) + bias)
    for column in range(0, columns if matmul.bounds else 0, LANES):
        bounds = matmul.bounds + 2 * ((first_column + column) // PANEL)
        for row in range(rows):
            i = row * columns + column
            store(values + i, smaller(larger(load(values + i), splat(bounds[0])), splat(bounds[1])))


@kernel
def finish(matmul: Matmul, matrix: int, unit: int, first_row: int, end_row: int, outputs: Floats) -> None:
    columns, epilogue = matmul.unit_panels * PANEL, matmul.epilogue
    written = matmul.unit_panels if epilogue == PLAIN else int(epilogue == ACTIVATE)  # of the unit's panels
    for first in range(first_row, end_row, STAGED_PANELS):
        end, staged = min(first + STAGED_PANELS, end_row), outputs + (first - first_row) * columns
        _adjust(matmul, (matrix * matmul.units + unit) * columns, columns, staged, end - first)
        for row in range(first, end):
            values = staged + (row - first) * columns
            if epilogue == TO_HEADS:
                store_head(matmul.heads, unit, row, values)
            elif epilogue == TO_QUERY_PAIRS:
                store_query_pair(matmul.heads, unit, row, values)
            elif epilogue == ACTIVATE:
                activation, ups = matmul.activation, values + PANEL
                if activation.gating == OTHER_ROWS:
                    ups = floats_of(activation.other_rows, row) + unit * PANEL
                _activate(activation, values, ups)
        for panel in range(written):
            write_column(matmul.target, first, end, unit * written + panel, staged + panel * PANEL, columns)
