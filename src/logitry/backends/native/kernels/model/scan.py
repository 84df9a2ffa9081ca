"""Mamba-2, for prefill and decode alike: the convolution, the scan, and the gate with its norm.

A matrix's columns do not meet, so a task of the scan takes one strip of them, which stays in the first-level cache for
a whole run. Each token passes over it once, and so a row's bits do not depend on its chunks.
"""

from logitry.backends.native.constants import COUNT_TASKS
from logitry.backends.native.kernels.language import (
    LANES,
    Vector,
    as_floats,
    copy_bytes,
    kernel,
    prefetch,
    prefetch_to_write,
)
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.rows import inverse_deviation, row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.model.runs import (
    chain_tasks,
    convolve_token,
    following,
    silu,
    state_after,
    state_before,
    take_channels,
    task_chain,
)
from logitry.backends.native.kernels.vectors import exp, fma, keep_above, larger, load, magnitude, smaller, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.recurrent import BLOCK_CHANNELS, BLOCK_TOKENS, COLUMNS, MambaScan
from logitry.backends.native.records.states import Run

_ROWS_AHEAD = 2  # rows lie too far apart for the processor to foresee


@kernel
def _softplus(x: Vector) -> Vector:
    """log(1 + u) is 2 atanh(u / (2 + u)), whose series is short for u up to 1."""
    u = exp(magnitude(x) * -1)
    z, series = u / (u + 2), splat(0)
    for power in range(13, 0, -2):
        series = fma(series, z * z, splat(2 / power))
    return fma(series, z, larger(x, splat(0)))


@kernel
def _find_steps(scan: MambaScan, row: int) -> None:
    steps, decays = floats_of(scan.projected, row) + scan.steps_at, floats_of(scan.decays, row)
    for i in range(0, scan.decays.width, LANES):
        step = _softplus(load(steps + i) + load(scan.decay_bias + i))
        step = smaller(larger(step, splat(scan.least_step)), splat(scan.most_step))
        store(steps + i, step)
        store(decays + i, keep_above(exp(step * load(scan.rates + i)), 1e-15))  # so that no product is denormal


@kernel
def convolve_runs(scan: MambaScan, task: int, thread: int) -> int:
    parts, taps = scan.parts, scan.taps
    if task == COUNT_TASKS:
        return chain_tasks(parts)
    (block, runs, count), inputs = task_chain(parts, task), as_floats(scratch_of(parts.step, thread))
    weights, start = scan.weights + block * (taps + 1) * BLOCK_CHANNELS, block * BLOCK_CHANNELS
    bias, width = weights + taps * BLOCK_CHANNELS, min(scan.steps_at - start, BLOCK_CHANNELS)
    for number in range(count):
        run, (next_run, next_block) = runs + number, following(block, runs, count, number)
        next_source, next_target = state_before(parts, next_run, next_block), state_after(parts, next_run, next_block)
        for i in range(0, parts.size, LANES):
            prefetch(next_source + i)
            prefetch_to_write(next_target + i)
        copy_bytes(inputs, state_before(parts, run, block), 4 * parts.size)
        held = 0  # tokens, after the taps - 1 with which `inputs` began
        for row in range(run.first, run.first + run.count):
            if held == BLOCK_TOKENS:
                copy_bytes(inputs, inputs + held * BLOCK_CHANNELS, 4 * parts.size)
                held = 0
            channels, oldest = floats_of(scan.projected, row) + start, inputs + held * BLOCK_CHANNELS
            take_channels(oldest + parts.size, channels, width, _ROWS_AHEAD * (scan.projected.stride // 4))
            convolve_token(oldest, weights, bias, taps, BLOCK_CHANNELS, width, channels)
            held += 1
            if block == parts.count - 1:
                _find_steps(scan, row)
        copy_bytes(state_after(parts, run, block), inputs + held * BLOCK_CHANNELS, 4 * parts.size)
    return 0


@kernel
def _scan_run(scan: MambaScan, run: Run, strip: int, next_source: Floats, next_target: Floats) -> None:
    """The strip's halves are `low` and `high`. Even and odd rows have sums of their own, which do not wait for each
    other. The last token prefetches the next strip, and the others a later token's key and query.
    """
    source, target = state_before(scan.parts, run, strip), state_after(scan.parts, run, strip)
    low_head, high_head = scan.heads_of_values[2 * strip], scan.heads_of_values[2 * strip + 1]
    depth, ahead, last = scan.key_stride, _ROWS_AHEAD * (scan.projected.stride // 4), run.first + run.count - 1
    key_head_at = strip * COLUMNS // scan.group_stride * depth
    for row in range(run.first, last + 1):
        projected, decays = floats_of(scan.projected, row), floats_of(scan.decays, row)
        key, query = projected + (scan.keys_at + key_head_at), projected + (scan.queries_at + key_head_at)
        values, steps = projected + strip * COLUMNS, projected + scan.steps_at
        decay_low, decay_high = splat(decays[low_head]), splat(decays[high_head])
        new_low, new_high = load(values) * steps[low_head], load(values + LANES) * steps[high_head]
        even_low, even_high = load(values) * scan.skips[low_head], load(values + LANES) * scan.skips[high_head]
        odd_low = odd_high = splat(0)
        if row < last:
            prefetch_to_write(values + ahead)
            prefetch_to_write(values + (ahead + LANES))
            prefetch(steps + (ahead + low_head))
            for i in range(ahead, ahead + depth, LANES):
                prefetch(key + i)
                prefetch(query + i)
        for i in range(0, depth, 2):
            at = i * COLUMNS
            if row == last:
                for line in range(at, at + 2 * COLUMNS, LANES):
                    prefetch(next_source + line)
                    prefetch_to_write(next_target + line)
            k, q = splat(key[i]), splat(query[i])
            low = fma(k, new_low, load(source + at) * decay_low)
            high = fma(k, new_high, load(source + (at + LANES)) * decay_high)
            store(target + at, low)
            store(target + (at + LANES), high)
            even_low, even_high = fma(low, q, even_low), fma(high, q, even_high)
            k, q, at = splat(key[i + 1]), splat(query[i + 1]), at + COLUMNS
            low = fma(k, new_low, load(source + at) * decay_low)
            high = fma(k, new_high, load(source + (at + LANES)) * decay_high)
            store(target + at, low)
            store(target + (at + LANES), high)
            odd_low, odd_high = fma(low, q, odd_low), fma(high, q, odd_high)
        store(values, even_low + odd_low)
        store(values + LANES, even_high + odd_high)
        source = target


@kernel
def scan_strips(scan: MambaScan, task: int, thread: int) -> int:
    parts = scan.parts
    if task == COUNT_TASKS:
        return chain_tasks(parts)
    strip, runs, count = task_chain(parts, task)
    for number in range(count):
        next_run, next_strip = following(strip, runs, count, number)
        next_source, next_target = state_before(parts, next_run, next_strip), state_after(parts, next_run, next_strip)
        _scan_run(scan, runs + number, strip, next_source, next_target)
    return 0


@kernel
def gate_groups(scan: MambaScan, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(scan.row_count)
    stride, (first_row, end_row) = scan.group_stride, task_rows(scan.row_count, task)
    for row in range(first_row, end_row):
        values = floats_of(scan.projected, row)
        for group in range(0, scan.keys_at, stride):
            for i in range(group, group + stride, LANES):
                store(values + i, load(values + i) * silu(load(values + (scan.gates_at + i))))
            scale = inverse_deviation(values + group, stride, scan.group_width, 0, scan.epsilon)
            for i in range(group, group + stride, LANES):
                store(values + i, load(values + i) * scale * load(scan.norm_factors + i))
            write_values(scan.target, row, group, values + group, stride)
    return 0
