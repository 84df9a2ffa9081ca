"""A projected head's way into the queries or the KV cache: its norm, its rotation, and its place."""

from logitry.backends.native.constants import COUNT_TASKS, HEAD_INT16, KEY, PAGE_SLOTS, QUERY, VALUE
from logitry.backends.native.kernels.language import LANES, Vector, f32, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, store_values
from logitry.backends.native.kernels.model.integer_heads import store_integer_head
from logitry.backends.native.kernels.model.rows import inverse_deviation, row_tasks, task_rows
from logitry.backends.native.kernels.vectors import load, splat, store
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records.batch import TokenRecord
from logitry.backends.native.records.ops import Heads, WholeProjection

_PAGE_BITS = PAGE_SLOTS.bit_length() - 1


@kernel
def key_offset(page_bytes: int, key_bytes: int, kv_head: int, slot: int) -> int:
    """From a store's part of the first KV page to a slot's key."""
    return (slot >> _PAGE_BITS) * page_bytes + (2 * PAGE_SLOTS * kv_head + (slot & PAGE_SLOTS - 1)) * key_bytes


@kernel
def value_shift(heads: Heads) -> int:
    """From a key to its value, in bytes."""
    return 0 if heads.latent_stride else PAGE_SLOTS * heads.key_bytes


@kernel
def value_stride(heads: Heads) -> int:
    return heads.latent_stride if heads.latent_stride else heads.head_stride


@kernel
def _kind(heads: Heads, head: int) -> int:
    if head < heads.query_heads:
        return QUERY
    return KEY if head < heads.query_heads + heads.kv_heads else VALUE


@kernel
def head_place(heads: Heads, head: int, row: int) -> tuple[Bytes, int]:
    """Where a row's head goes, and how many bytes it is there."""
    kind, members, size = _kind(heads, head), heads.group_heads, heads.query_bytes
    if kind == QUERY:
        return heads.queries + ((head // members * heads.token_capacity + row) * members + head % members) * size, size
    kv_head, slot = head - heads.query_heads, (heads.batch.tokens + row).slot
    if heads.slot_map:
        slot = heads.slot_map[slot]
    if kind == VALUE:
        kv_head, shift = kv_head - heads.kv_heads, value_shift(heads)
    else:
        shift = 0
    return heads.cache + (key_offset(heads.page_bytes, heads.key_bytes, kv_head, slot) + shift), heads.key_bytes


@kernel
def _norm_scale(heads: Heads, head: int, values: Floats, count: int) -> float:
    """Over `count` heads from this one on, or 0 where they have no norm."""
    if not heads.normed_kinds >> _kind(heads, head) & 1:
        return f32(0)
    return inverse_deviation(values, count * heads.head_stride, count * heads.head_width, 0, heads.epsilon)


@kernel
def _along_axes(heads: Heads, token: TokenRecord, rotation: Floats, i: int) -> Vector:
    """The cosines or sines of the pairs from `i` on, each taken from the position on its own axis."""
    own, size = load(rotation + i), heads.head_stride
    if not heads.axes or not token.row | token.column:
        return own
    by_row, by_column = load(rotation + (token.row * size + i)), load(rotation + (token.column * size + i))
    axes = heads.axes + i
    return own * load(axes) + by_row * load(axes + size // 2) + by_column * load(axes + size)


@kernel
def turn(heads: Heads, kind: int, row: int, values: Floats) -> None:
    table, half = heads.query_rotations if kind == QUERY else heads.key_rotations, heads.head_stride // 2
    token = heads.batch.tokens + row
    rotation = table + (token.position - token.lag if heads.axes else token.position) * heads.head_stride
    for i in range(0, half, LANES):
        x, y = load(values + i), load(values + half + i)
        cos, sin = _along_axes(heads, token, rotation, i), _along_axes(heads, token, rotation + half, i)
        store(values + i, x * cos - y * sin)
        store(values + half + i, y * cos + x * sin)


@kernel
def _store_scaled(heads: Heads, head: int, row: int, values: Floats, norm_scale: float) -> None:
    kind, size = _kind(heads, head), heads.head_stride
    if heads.normed_kinds >> kind & 1:
        factors = heads.norm_factors + head * size
        for i in range(0, size, LANES):
            store(values + i, load(values + i) * norm_scale * load(factors + i))
    if heads.key_rotations and kind != VALUE:
        turn(heads, kind, row, values)
    target = head_place(heads, head, row)[0]
    if heads.cache_encoding >= HEAD_INT16:
        store_integer_head(target, values, size, kind, heads.cache_encoding)
    else:
        store_values(target, values, size, heads.cache_encoding)


@kernel
def store_head(heads: Heads, head: int, row: int, values: Floats) -> None:
    _store_scaled(heads, head, row, values, _norm_scale(heads, head, values, 1))


@kernel
def store_query_pair(heads: Heads, pair: int, row: int, values: Floats) -> None:
    """Each half of a panel becomes a head, with zeros for the other half."""
    halves = (load(values), load(values + LANES)), (load(values + 2 * LANES), load(values + 3 * LANES))
    for member, (low, high) in enumerate(halves):
        own, other = values + member * 2 * LANES, values + (1 - member) * 2 * LANES
        store(own, low)
        store(own + LANES, high)
        store(other, splat(0))
        store(other + LANES, splat(0))
        store_head(heads, 2 * pair + member, row, values)


@kernel
def store_whole_projection(projection: WholeProjection, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(projection.row_count)
    heads, (first_row, end_row) = projection.heads, task_rows(projection.row_count, task)
    for row in range(first_row, end_row):
        first, count, values = 0, heads.query_heads, floats_of(projection.source, row)
        while first < projection.head_count:
            scale = _norm_scale(heads, first, values + first * heads.head_stride, count)
            for head in range(first, first + count):
                _store_scaled(heads, head, row, values + head * heads.head_stride, scale)
            first, count = first + count, heads.kv_heads
    return 0
