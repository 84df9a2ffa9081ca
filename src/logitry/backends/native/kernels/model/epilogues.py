"""What becomes of a matmul's outputs, while they are still in the cache."""

import math

from logitry.backends.native.constants import ACTIVATE, CACHE_LINE, OTHER_ROWS, PANEL, TO_HEADS, UNGATED
from logitry.backends.native.kernels.language import LANES, Vector, f32, kernel, prefetch_to_write
from logitry.backends.native.kernels.model.encoding import floats_of, write_panel
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.heads import head_place, store_head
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
        else:
            size = matmul.target.panel_bytes
            place = matmul.target.data + (row * matmul.target.stride + unit * size)
        for offset in range(0, size, CACHE_LINE):
            prefetch_to_write(place + offset)


@kernel
def finish(matmul: Matmul, matrix: int, unit: int, first_row: int, end_row: int, outputs: Floats) -> None:
    columns, epilogue = matmul.unit_panels * PANEL, matmul.epilogue
    first_column = (matrix * matmul.units + unit) * columns
    scales, bias = matmul.scales + first_column, matmul.bias + first_column
    for row in range(first_row, end_row):
        values = outputs + (row - first_row) * columns
        if matmul.scales:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) * load(scales + i))
        if matmul.softcap:
            soft_cap(values, columns, matmul.softcap)
        if matmul.bias:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) + load(bias + i))
        if matmul.bounds:
            for i in range(0, columns, LANES):
                bounds = matmul.bounds + 2 * ((first_column + i) // PANEL)
                store(values + i, smaller(larger(load(values + i), splat(bounds[0])), splat(bounds[1])))
        if epilogue == TO_HEADS:
            store_head(matmul.heads, unit, row, values)
        elif epilogue == ACTIVATE:
            activation, ups = matmul.activation, values + PANEL
            if activation.gating == OTHER_ROWS:
                ups = floats_of(activation.other_rows, row) + unit * PANEL
            _activate(activation, values, ups)
            write_panel(matmul.target, row, unit, values)
        else:
            for panel in range(matmul.unit_panels):
                write_panel(matmul.target, row, unit * matmul.unit_panels + panel, values + panel * PANEL)
