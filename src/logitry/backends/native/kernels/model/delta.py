"""A gated delta net, for prefill and decode alike: a task takes one key head through one chain of runs.

A token makes one pass over a matrix S. With what the pass before it recalled, S'k and S'q, it has

    correction = strength * (value - decay * S'k)
    output = decay * S'q + (k . q) * correction

and its own pass makes S = decay * S + k correction', while recalling for the next token. Every sum is the same wherever
a run begins or ends, so a row's bits do not depend on its chunks.
"""

import math

from logitry.backends.native.constants import COUNT_TASKS
from logitry.backends.native.kernels.language import (
    LANES,
    as_floats,
    copy_bytes,
    f32,
    kernel,
    prefetch,
    prefetch_to_write,
)
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.rows import inverse_deviation, scratch_of
from logitry.backends.native.kernels.model.runs import (
    chain_tasks,
    convolve_token,
    following,
    state_after,
    state_before,
    take_channels,
    task_chain,
)
from logitry.backends.native.kernels.vectors import fma, lane_sum, load, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.recurrent import BLOCK_TOKENS, COLUMNS, DeltaRule
from logitry.backends.native.records.states import Run

_LENGTH_EPSILON = 1e-6
_DECAY, _STRENGTH, _OVERLAP = range(3)  # a token's numbers


@kernel
def _dot(left: Floats, right: Floats, count: int) -> float:
    total = splat(0)
    for i in range(0, count, LANES):
        total = fma(load(left + i), load(right + i), total)
    return lane_sum(total)


@kernel
def _set_length(values: Floats, count: int, length: float) -> None:
    scale = length / math.sqrt(_dot(values, values, count) + f32(_LENGTH_EPSILON))
    for i in range(0, count, LANES):
        store(values + i, load(values + i) * scale)


@kernel
def _mix_token(rule: DeltaRule, head: int, row: int, inputs: Floats, mixed: Floats) -> None:
    """`inputs` has the channels of the tokens before, and gets this token's after them."""
    channels, taps, key_stride, value_stride = rule.channels, rule.taps, rule.key_stride, rule.value_stride
    projected, newest = floats_of(rule.projected, row), inputs + (taps - 1) * channels
    ahead = 4 * (rule.projected.stride // 4)  # rows lie too far apart for the processor to foresee
    take_channels(newest, projected + head * key_stride, key_stride, ahead)
    take_channels(newest + key_stride, projected + (rule.keys_at + head * key_stride), key_stride, ahead)
    for member in range(rule.members):
        values = projected + (rule.values_at + (head * rule.head_step + member * rule.member_step) * value_stride)
        take_channels(newest + (2 * key_stride + member * value_stride), values, value_stride, ahead)
        for i in range(0, value_stride, LANES):
            prefetch(values + (rule.gates_at - rule.values_at + i))
    convolve_token(inputs, rule.weights + head * taps * channels, rule.parts.zeros, taps, channels, channels, mixed)
    _set_length(mixed, key_stride, f32(1) / math.sqrt(f32(rule.key_width)))
    _set_length(mixed + key_stride, key_stride, 1)


@kernel
def _token_numbers(rule: DeltaRule, value_head: int, row: int, mixed: Floats, numbers: Floats) -> None:
    projected = floats_of(rule.projected, row) + value_head
    x = projected[rule.decays_at] + rule.decay_bias[value_head]
    softplus = max(x, f32(0)) + math.log1p(math.exp(-abs(x)))
    numbers[_DECAY] = math.exp(max(rule.rates[value_head] * softplus, f32(-60)))  # never near denormal
    numbers[_STRENGTH] = f32(1) / (f32(1) + math.exp(-projected[rule.strengths_at]))
    numbers[_OVERLAP] = _dot(mixed, mixed + rule.key_stride, rule.key_stride)


@kernel
def _advance_strip(
    rule: DeltaRule,
    source: Floats,
    target: Floats,
    next_source: Floats,
    next_target: Floats,
    count: int,
    mixed: Floats,
    values: Floats,
    numbers: Floats,
) -> None:
    """Take one strip through `count` tokens, whose outputs replace their values. Its halves are `low` and `high`.

    The first pass and the last each prefetch half of the next strip.
    """
    depth, channels, query, key = rule.key_width, rule.channels, mixed, mixed + rule.key_stride
    key_low = key_high = query_low = query_high = splat(0)
    for i in range(depth):
        prefetch(next_source + i * LANES)
        prefetch_to_write(next_target + i * LANES)
        low, high, k, q = load(source + i * COLUMNS), load(source + i * COLUMNS + LANES), splat(key[i]), splat(query[i])
        key_low, key_high = fma(low, k, key_low), fma(high, k, key_high)
        query_low, query_high = fma(low, q, query_low), fma(high, q, query_high)
    for token in range(count):
        decay, strength, overlap = splat(numbers[_DECAY]), numbers[_STRENGTH], splat(numbers[_OVERLAP])
        correction_low = (load(values) - key_low * decay) * strength
        correction_high = (load(values + LANES) - key_high * decay) * strength
        store(values, fma(correction_low, overlap, query_low * decay))
        store(values + LANES, fma(correction_high, overlap, query_high * decay))
        written, query, key = key, query + channels, key + channels
        if token + 1 == count:
            for i in range(depth):
                prefetch(next_source + (depth + i) * LANES)
                prefetch_to_write(next_target + (depth + i) * LANES)
                k, at = splat(written[i]), i * COLUMNS
                store(target + at, fma(k, correction_low, load(source + at) * decay))
                store(target + at + LANES, fma(k, correction_high, load(source + at + LANES) * decay))
            return
        key_low = key_high = query_low = query_high = splat(0)
        for i in range(depth):
            k, at = splat(written[i]), i * COLUMNS
            low = fma(k, correction_low, load(source + at) * decay)
            high = fma(k, correction_high, load(source + at + LANES) * decay)
            k, q = splat(key[i]), splat(query[i])
            store(target + at, low)
            store(target + at + LANES, high)
            key_low, key_high = fma(low, k, key_low), fma(high, k, key_high)
            query_low, query_high = fma(low, q, query_low), fma(high, q, query_high)
        source, values, numbers = target, values + channels, numbers + LANES


@kernel
def _write_output(rule: DeltaRule, value_head: int, row: int, output: Floats) -> None:
    first, width = value_head * rule.value_stride, rule.value_width
    gates, scale = (
        floats_of(rule.projected, row) + (rule.gates_at + first),
        inverse_deviation(output, width, width, 0, rule.epsilon),
    )
    for i in range(0, rule.value_stride, LANES):
        gate = gated(splat(1) if rule.sigmoid_gate else load(gates + i), load(gates + i))
        store(output + i, load(output + i) * scale * load(rule.norm_factors + i) * gate)
    write_values(rule.target, row, first, output, rule.value_stride)


@kernel
def _advance_run(rule: DeltaRule, run: Run, head: int, next_run: Run, next_head: int, scratch: Floats) -> None:
    channels, history, strip = rule.channels, (rule.taps - 1) * rule.channels, rule.key_width * COLUMNS
    parts, inputs = rule.parts, scratch  # [taps - 1 + BLOCK_TOKENS, channels]
    mixed = inputs + (history + BLOCK_TOKENS * channels)  # [BLOCK_TOKENS, channels]
    numbers = mixed + BLOCK_TOKENS * channels  # [BLOCK_TOKENS, LANES]
    source, target, end = state_before(parts, run, head), state_after(parts, run, head), run.first + run.count
    copy_bytes(inputs, source, 4 * history)
    for first in range(run.first, end, BLOCK_TOKENS):
        count, at = min(end - first, BLOCK_TOKENS), history
        for token in range(count):
            _mix_token(rule, head, first + token, inputs + token * channels, mixed + token * channels)
        copy_bytes(inputs, inputs + count * channels, 4 * history)
        for member in range(rule.members):
            value_head = head * rule.head_step + member * rule.member_step
            values = mixed + (2 * rule.key_stride + member * rule.value_stride)
            for token in range(count):
                _token_numbers(rule, value_head, first + token, mixed + token * channels, numbers + token * LANES)
            for column in range(0, rule.value_width, COLUMNS):
                next_source, next_target = source + (at + strip), target + (at + strip)
                if at + strip == parts.size:
                    next_source = state_before(parts, next_run, next_head)
                    next_target = state_after(parts, next_run, next_head)
                _advance_strip(
                    rule, source + at, target + at, next_source, next_target, count, mixed, values + column, numbers
                )
                at += strip
            for token in range(count):
                _write_output(rule, value_head, first + token, values + token * channels)
        source = target
    copy_bytes(target, inputs, 4 * history)


@kernel
def delta_rule(rule: DeltaRule, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return chain_tasks(rule.parts)
    (head, runs, count), scratch = task_chain(rule.parts, task), as_floats(scratch_of(rule.parts.step, thread))
    for number in range(count):
        next_run, next_head = following(head, runs, count, number)
        _advance_run(rule, runs + number, head, next_run, next_head, scratch)
    return 0
