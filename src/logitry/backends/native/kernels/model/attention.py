"""Attention over token slots, for prefill and decode alike.

Positions are taken in splits, whose boundaries are fixed. Within one, a query's sums run in order of position across
the boundary between shared and own slots, and the splits are folded in order. So a query's bits depend neither on
its company, nor on where that boundary is, nor on whether one task or many took its splits.
"""

from logitry.backends.native.constants import COUNT_TASKS, FLOAT32, PANEL, SPLIT, SPLIT_SCORES
from logitry.backends.native.kernels.language import LANES, as_bytes, as_floats, as_longs, copy_bytes, kernel
from logitry.backends.native.kernels.model.keys import end_seen, first_seen, is_in_integers, locate, mix, score
from logitry.backends.native.kernels.model.rows import scratch_of
from logitry.backends.native.kernels.model.softmax import (
    add_relative_bias,
    exponentiate,
    finish_scores,
    fold,
    gather_scales,
    write_output,
)
from logitry.backends.native.kernels.vectors import load_int32, splat, store
from logitry.backends.native.memory import Floats, Longs
from logitry.backends.native.records.batch import TokenRecord
from logitry.backends.native.records.ops import AttentionRecord

_TASKS_PER_HELPER = 4  # with fewer for each thread after the first, tasks are divided


@kernel
def _positions(attention: AttentionRecord, first: int, count: int) -> tuple[int, int]:
    """Those that these rows see, from the start of a panel."""
    tokens = attention.heads.batch.tokens + first
    start, end = first_seen(attention, tokens), 0
    for index in range(count):
        start, end = min(start, first_seen(attention, tokens + index)), max(end, end_seen(attention, tokens + index))
    return start - start % PANEL, end


@kernel
def _row_count(attention: AttentionRecord) -> int:
    last = attention.heads.batch.query_sets + (attention.set_count[0] - 1)
    return last.first + last.count


@kernel
def _divide(attention: AttentionRecord) -> int:
    """Where query sets and heads are too few, a task takes one split, and then only a slice of its set."""
    heads, wanted = attention.heads, _TASKS_PER_HELPER * (attention.step.threads - 1)
    whole, attention.splits, attention.slices = attention.set_count[0] * heads.kv_heads, 1, 1
    if 0 < whole < wanted:
        splits = rows = 1
        for number in range(attention.set_count[0]):
            query_set = heads.batch.query_sets + number
            start, end = _positions(attention, query_set.first, query_set.count)
            splits, rows = max(splits, (end - 1) // SPLIT - start // SPLIT + 1), max(rows, query_set.count)
        if _row_count(attention) * heads.query_heads * splits * (heads.head_stride + LANES) <= attention.capacity:
            attention.splits = splits
        attention.slices = min(rows, -(-wanted // (whole * attention.splits)))
    return whole * attention.slices * attention.splits


@kernel
def _kept(attention: AttentionRecord, row: int, query_head: int) -> Floats:
    """A query's partials, from the first split that it sees."""
    query = row * attention.heads.query_heads + query_head
    return attention.partials + query * attention.splits * (attention.heads.head_stride + LANES)


@kernel
def _list_following(
    attention: AttentionRecord, head: int, number: int, token: TokenRecord, start: int, count: int, keys: Longs
) -> None:
    """The next `count` keys that this thread will read, as far as it can tell. The list has at least one before."""
    heads, listed = attention.heads, 0
    if start >= end_seen(attention, token):
        head, number = divmod(head * attention.set_count[0] + number + 1, attention.set_count[0])
        token = heads.batch.tokens + (heads.batch.query_sets + number).first
        start = first_seen(attention, token)
    if head < heads.kv_heads:
        listed = locate(attention, head, token, start, min(start + count, end_seen(attention, token)), keys)
    for index in range(listed, count + LANES):
        keys[index] = keys[index - 1]


@kernel
def _attend_split(
    attention: AttentionRecord,
    head: int,
    number: int,
    first: int,
    count: int,
    split: int,
    partials: Floats,
    thread: int,
) -> None:
    """For rows [first, first + count) of a query set."""
    heads, (start, stop) = attention.heads, _positions(attention, first, count)
    start, stop = max(start, split * SPLIT), min(stop, (split + 1) * SPLIT)
    tokens, members, size = heads.batch.tokens + first, heads.group_heads, heads.head_stride
    rows, stride, item_bytes = count * members, SPLIT_SCORES, 4 if heads.cache_encoding == FLOAT32 else 2
    is_all_shared = attention.over_source or (tokens + (count - 1)).crop_stop  # a crop lies in one prompt
    shared = stop if is_all_shared else min(max((heads.batch.query_sets + number).shared, start), stop)
    queries = heads.queries + (head * heads.token_capacity + first) * members * heads.query_bytes
    panel, in_integers = scratch_of(attention.step, thread), is_in_integers(attention)
    scores = as_floats(panel) + (max(size, SPLIT) * PANEL + 2 * rows * (size + LANES))  # [rows, stride]
    scales = scores + rows * stride  # [3, stride]
    keys = as_longs(scales + 3 * stride)  # the shared ones, each token's own, then as many to prefetch

    listed = locate(attention, head, tokens + (count - 1), start, shared, keys)
    for index in range(count):
        token = tokens + index
        listed += locate(attention, head, token, shared, min(end_seen(attention, token), stop), keys + listed)
    _list_following(attention, head, number, tokens, stop, listed, keys + listed)

    score(attention, keys, shared - start, queries, rows, scores, stride, panel)
    if in_integers:
        gather_scales(attention, keys, shared - start, scales)
    own_keys = keys + (shared - start)
    for index in range(count):
        token, row = tokens + index, index * members
        end = max(min(end_seen(attention, token), stop), start)
        own, own_scores = max(end - shared, 0), scores + (row * stride + shared - start)
        if own:
            score(attention, own_keys, own, queries + row * heads.query_bytes, members, own_scores, stride, panel)
            if in_integers:
                gather_scales(attention, own_keys, own, scales + (shared - start))
        own_keys = own_keys + own
        unseen, extent = min(max(first_seen(attention, token), start), end) - start, shared - start + own
        for member in range(members):
            query, partial = scores + (row + member) * stride, partials + (row + member) * (size + LANES)
            query_scale = as_floats(queries + (row + member + 1) * heads.query_bytes)[-1]
            finish_scores(attention, query, end - start, query_scale, scales)
            if attention.relative_bias:
                add_relative_bias(attention, head * members + member, query, end - start, start - token.position)
            partial[size], partial[size + 1] = exponentiate(attention, query, unseen, end - start, extent, scales)
            for i in range(0, size, LANES):
                store(partial + i, splat(0))

    mix(attention, keys, shared - start, as_bytes(scores), stride, rows, partials, panel, keys + listed)
    own_keys = keys + (shared - start)
    for index in range(count):
        own, row = max(min(end_seen(attention, tokens + index), stop) - shared, 0), index * members
        own_weights, mixed = as_bytes(scores + row * stride) + (shared - start) * item_bytes, row * (size + LANES)
        mix(attention, own_keys, own, own_weights, stride, members, partials + mixed, panel, own_keys + listed)
        own_keys = own_keys + own
    for row in range(rows if in_integers else 0):
        for i in range(row * (size + LANES), row * (size + LANES) + size, LANES):
            store(partials + i, load_int32(partials + i))


@kernel
def attend(attention: AttentionRecord, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return _divide(attention)
    heads, slices = attention.heads, attention.slices
    task, split = divmod(task, attention.splits)
    task, part = divmod(task, slices)
    head, number = divmod(task, attention.set_count[0])
    query_set, members, size = heads.batch.query_sets + number, heads.group_heads, heads.head_stride
    first = query_set.first + part * query_set.count // slices
    count = query_set.first + (part + 1) * query_set.count // slices - first
    if count == 0:
        return 0
    start, end = _positions(attention, first, count)
    first_split, end_split = start // SPLIT, -(-end // SPLIT)
    partials, stride = as_floats(scratch_of(attention.step, thread)) + max(size, SPLIT) * PANEL, size + LANES
    queries, later = count * members, partials + count * members * stride

    if attention.splits == 1:
        _attend_split(attention, head, number, first, count, first_split, partials, thread)
        for each in range(first_split + 1, end_split):
            _attend_split(attention, head, number, first, count, each, later, thread)
            for query in range(queries):
                fold(partials + query * stride, later + query * stride, size)
        for query in range(queries):
            row, member = divmod(first * members + query, members)
            write_output(attention, row, head * members + member, partials + query * stride, stride)
    elif first_split + split < end_split:
        _attend_split(attention, head, number, first, count, first_split + split, partials, thread)
        for query in range(queries):
            row, member = divmod(first * members + query, members)
            place = first_split + split - first_seen(attention, heads.batch.tokens + row) // SPLIT
            if place >= 0:
                kept = _kept(attention, row, head * members + member)
                copy_bytes(kept + place * stride, partials + query * stride, 4 * (size + 2))
    return 0


@kernel
def fold_splits(attention: AttentionRecord, task: int, thread: int) -> int:
    """After `attend`, if that was divided by split."""
    heads, together = attention.heads, 1 + attention.is_paired
    if task == COUNT_TASKS:
        return _row_count(attention) * heads.query_heads // together if attention.splits > 1 else 0
    (row, first_head), size = divmod(task * together, heads.query_heads), heads.head_stride
    token = heads.batch.tokens + row
    for query_head in range(first_head, first_head + together):
        partial = _kept(attention, row, query_head)
        for place in range(1, (end_seen(attention, token) - 1) // SPLIT - first_seen(attention, token) // SPLIT + 1):
            fold(partial, partial + place * (size + LANES), size)
        write_output(attention, row, query_head, partial, attention.splits * (size + LANES))
    return 0
