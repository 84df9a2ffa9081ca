"""The phases of a mixture. A row keeps its bits in any batch: tiles ignore its company, and it sums by rank."""

import math

from logitry.backends.native.constants import COUNT_TASKS, PANEL, TASK_ROWS
from logitry.backends.native.kernels.language import LANES, as_floats, as_longs, copy_bytes, f32, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.matmul import multiply_unit, unit_weights
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.selection.ranking import best_keys, key_index, log_total, sort_keys
from logitry.backends.native.kernels.vectors import fma, load, splat, store
from logitry.backends.native.memory import Floats, Ints
from logitry.backends.native.records.ops import ExpertMatmul, Routing


@kernel
def _weigh_by_softmax(routing: Routing, logits: Floats, columns: int, experts: Ints, weights: Floats) -> float:
    """Returns what the weights must be divided by."""
    total = f32(0)
    for rank in range(routing.chosen):
        weights[rank] = math.exp(logits[experts[rank]] - logits[experts[0]])
        total += weights[rank]
    return total if routing.renormalised else math.exp(log_total(logits, columns, logits[experts[0]]))


@kernel
def _weigh_by_sigmoids(routing: Routing, logits: Floats, experts: Ints, weights: Floats) -> float:
    total = routing.epsilon
    for rank in range(routing.chosen):
        weights[rank] = f32(1) / (f32(1) + math.exp(-logits[experts[rank]]))
        total += weights[rank]
    return total if routing.renormalised else f32(1)


@kernel
def _keep_best_groups(routing: Routing, scores: Floats, sums: Floats) -> None:
    size = routing.experts // routing.groups
    for group in range(routing.groups):
        best = second = f32(-math.inf)
        for expert in range(group * size, (group + 1) * size):
            best, second = max(best, scores[expert]), max(second, min(best, scores[expert]))
        sums[group] = best + second
    for group in range(routing.groups):
        rank = 0
        for other in range(routing.groups):
            rank += sums[other] > sums[group] or (sums[other] == sums[group] and other < group)
        if rank >= routing.chosen_groups:
            for expert in range(group * size, (group + 1) * size):
                scores[expert] = -math.inf


@kernel
def choose_experts(routing: Routing, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(routing.row_count)
    chosen, columns = routing.chosen, -(-routing.experts // PANEL) * PANEL
    keys, (first_row, end_row) = as_longs(scratch_of(routing.step, thread)), task_rows(routing.row_count, task)
    for row in range(first_row, end_row):
        logits = floats_of(routing.logits, row)
        experts, weights = routing.pair_experts + row * chosen, routing.pair_weights + row * chosen
        scores = logits
        if routing.choice_bias:
            scores = as_floats(keys + columns)
            for i in range(0, columns, LANES):
                store(scores + i, gated(splat(1), load(logits + i)) + load(routing.choice_bias + i))
            if routing.chosen_groups < routing.groups:
                _keep_best_groups(routing, scores, as_floats(keys))
        found = best_keys(scores, columns, 0, -math.inf, 0, chosen, keys)
        sort_keys(keys, found)
        for rank in range(chosen):
            experts[rank] = key_index(keys[rank]) if rank < found else rank  # a NaN must still lead to an expert
        if routing.choice_bias:
            total = _weigh_by_sigmoids(routing, logits, experts, weights)
        else:
            total = _weigh_by_softmax(routing, logits, columns, experts, weights)
        for rank in range(chosen):
            weights[rank] *= routing.expert_scales[experts[rank]] / total
    return 0


@kernel
def sort_by_expert(routing: Routing, task: int, thread: int) -> int:
    """A counting sort of the pairs."""
    if task == COUNT_TASKS:
        return 1
    starts, pairs = routing.starts, routing.row_count[0] * routing.chosen
    for expert in range(routing.experts + 1):
        starts[expert] = 0
    for pair in range(pairs):
        starts[routing.pair_experts[pair]] += 1
    routing.active_count = 0
    for expert in range(routing.experts):
        if starts[expert]:
            routing.active[routing.active_count] = expert
            routing.active_count += 1
    for expert in range(routing.experts):
        starts[expert + 1] += starts[expert]
    for pair in range(pairs - 1, -1, -1):  # each expert's end moves down to its start
        starts[routing.pair_experts[pair]] -= 1
        routing.pair_places[pair] = starts[routing.pair_experts[pair]]
    return 0


@kernel
def dispatch(routing: Routing, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(routing.row_count)
    source, target, (first_row, end_row) = routing.source, routing.sorted_inputs, task_rows(routing.row_count, task)
    for pair in range(first_row * routing.chosen, end_row * routing.chosen):
        place, row = routing.pair_places[pair], pair // routing.chosen
        copy_bytes(target.data + place * target.stride, source.data + row * source.stride, source.stride)
    return 0


@kernel
def multiply_experts(mixture: ExpertMatmul, task: int, thread: int) -> int:
    """A task takes all of an expert's rows past one unit of its weights, so each is read from memory once."""
    matmul, routing = mixture.matmul, mixture.routing
    tasks = routing.active_count * matmul.units
    if task == COUNT_TASKS:
        return tasks
    expert, unit, then = routing.active[task // matmul.units], task % matmul.units, matmul.next_weights
    if task + 1 < tasks:
        then = unit_weights(matmul, routing.active[(task + 1) // matmul.units], (task + 1) % matmul.units)
    first, rows = routing.starts[expert], routing.starts[expert + 1] - routing.starts[expert]
    parts = -(-rows // TASK_ROWS)
    for part in range(parts):
        multiply_unit(
            matmul, expert, unit, first + part * rows // parts, first + (part + 1) * rows // parts, then, thread
        )
    return 0


@kernel
def combine(routing: Routing, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(routing.row_count)
    sums, (first_row, end_row) = as_floats(scratch_of(routing.step, thread)), task_rows(routing.row_count, task)
    width = -(-routing.target.width // PANEL) * PANEL
    for row in range(first_row, end_row):
        if routing.shared_outputs:
            shared, weight = floats_of(routing.shared_outputs, row), splat(1)
            if routing.shared_logits:
                weight = gated(weight, splat(floats_of(routing.shared_logits, row)[0]))
            for i in range(0, width, LANES):
                store(sums + i, load(shared + i) * weight)
        else:
            for i in range(0, width, LANES):
                store(sums + i, splat(0))
        for pair in range(row * routing.chosen, (row + 1) * routing.chosen):
            output, weight = (
                floats_of(routing.sorted_outputs, routing.pair_places[pair]),
                splat(routing.pair_weights[pair]),
            )
            for i in range(0, width, LANES):
                store(sums + i, fma(load(output + i), weight, load(sums + i)))
        write_values(routing.target, row, 0, sums, width)
    return 0
