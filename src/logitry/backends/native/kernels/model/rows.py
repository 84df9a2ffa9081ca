"""Work on single rows of activations: looking up embeddings, and norms."""

import math

from logitry.backends.native.constants import COUNT_TASKS, PANEL, ROWS_PER_TASK, TILE_ROWS
from logitry.backends.native.kernels.language import LANES, as_floats, call_reader, f32, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, load_stored, write_values
from logitry.backends.native.kernels.model.terms import adapt_embedding, table_term
from logitry.backends.native.kernels.vectors import fma, keep_lanes, lane_sum, load, splat, store
from logitry.backends.native.memory import Bytes, Floats, Longs
from logitry.backends.native.records.ops import LookupRecord, Matmul, Normalisation, StepContext


@kernel
def scratch_of(step: StepContext, thread: int) -> Bytes:
    return step.scratch + thread * step.scratch_bytes


@kernel
def row_tasks(row_count: Longs) -> int:
    return -(-row_count[0] // ROWS_PER_TASK)


@kernel
def task_rows(row_count: Longs, task: int) -> tuple[int, int]:
    return task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, row_count[0])


@kernel
def inverse_deviation(values: Floats, count: int, width: int, mean: float, epsilon: float) -> float:
    """Of the first `count` values, which stand for `width`."""
    squares = splat(0)
    for i in range(0, count, LANES):
        deviations = keep_lanes(load(values + i) - mean, (1 << min(count - i, LANES)) - 1, 0)
        squares = fma(deviations, deviations, squares)
    return f32(1) / math.sqrt(lane_sum(squares) / f32(width) + epsilon)


@kernel
def _unpack(packed: Matmul, entry: int, square: int, values: Floats) -> None:
    operand, (panel, output) = packed.operands, divmod(entry, PANEL)
    weights = packed.weights + panel * packed.depth * operand.square_bytes
    call_reader(operand.tiles[2 * TILE_ROWS], weights, square, output, values)


@kernel
def look_up(lookup: LookupRecord, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(lookup.row_count)
    values, (first_row, end_row) = as_floats(scratch_of(lookup.step, thread)), task_rows(lookup.row_count, task)
    for row in range(first_row, end_row):
        token = lookup.step.batch.tokens + row
        entry = token.position if lookup.by_position else token.id
        term = table_term(token.adapter[lookup.site] if token.adapter else 0)
        entry = lookup.replacement if entry == lookup.replaced else entry
        for start in range(0, lookup.target.width, PANEL):
            if not lookup.table:
                _unpack(lookup.matmul, entry, lookup.first_square + start // PANEL, values)
            for i in range(0, PANEL, LANES):
                index = entry * lookup.table_width + start + i
                value = load_stored(lookup.table, index, lookup.encoding) if lookup.table else load(values + i)
                store(values + i, value * lookup.scale)
            if term:
                adapt_embedding(term, lookup.encoding, entry, start, lookup.scale, values)
            write_values(lookup.target, row, start, values, PANEL)
    return 0


@kernel
def normalise(norm: Normalisation, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(norm.row_count)
    width, factors, bias = norm.source.width, norm.factors, norm.bias
    normed, (first_row, end_row) = as_floats(scratch_of(norm.step, thread)), task_rows(norm.row_count, task)
    for row in range(first_row, end_row):
        values, total = floats_of(norm.source, row), splat(0)
        if not factors:
            write_values(norm.target, row, 0, values, width)
            continue
        if norm.centred:
            for i in range(0, width, LANES):
                total = total + load(values + i)
        mean = lane_sum(total) / f32(width)
        scale = inverse_deviation(values, width, width, mean, norm.epsilon)
        for i in range(0, -(-width // PANEL) * PANEL, LANES):
            store(normed + i, fma((load(values + i) - mean) * scale, load(factors + i), load(bias + i)))
        write_values(norm.target, row, 0, normed, width)
        if norm.keeps:
            write_values(norm.source, row, 0, normed, width)
    return 0
