"""An indexer: storing blocks' keys, scoring them for each long token, and listing the slots that it then attends to."""

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import (
    LANES,
    address_of,
    as_floats,
    as_longs,
    copy_bytes,
    f32,
    kernel,
)
from logitry.backends.native.kernels.model.encoding import floats_of, load_stored, store_values
from logitry.backends.native.kernels.model.heads import key_offset, store_head
from logitry.backends.native.kernels.model.keys import is_in_integers, score
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.model.slots import listed_slot
from logitry.backends.native.kernels.selection.ranking import rank_of
from logitry.backends.native.kernels.vectors import bits_float, larger, load, load_int32, splat, store
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records.batch import TableRecord, TokenRecord
from logitry.backends.native.records.indexing import SCORED_BLOCKS, Indexing

_INFINITY = 0x7F800000  # its bits


@kernel
def _key(indexing: Indexing, token: TokenRecord, position: int) -> Bytes:
    heads = indexing.pooled
    return heads.cache + key_offset(heads.page_bytes, heads.key_bytes, 0, listed_slot(token, position)[0])


@kernel
def _scored_blocks(indexing: Indexing, token: TokenRecord) -> int:
    """None, unless the token is long."""
    blocks = (token.position + 1) // indexing.block
    return blocks if blocks > indexing.picked else 0


@kernel
def _copy_token(target: TokenRecord, source: TokenRecord) -> None:
    copy_bytes(target, source, address_of(source + 1) - address_of(source))


@kernel
def _move_back(table: TableRecord, token: TokenRecord, distance: int) -> None:
    """For the rope alone."""
    token.position -= distance
    prompt_start = (address_of(token.prompt_slots) - address_of(table.slots)) // 4
    offsets = table.rotary_offsets + 3 * (prompt_start + min(token.position, token.prompt_length - 1))
    token.lag, token.row, token.column = offsets[0], offsets[1], offsets[2]


@kernel
def store_index_keys(indexing: Indexing, task: int, thread: int) -> int:
    """Of the tokens that end no block."""
    if task == COUNT_TASKS:
        return row_tasks(indexing.row_count)
    size, (first_row, end_row) = indexing.pooled.head_stride, task_rows(indexing.row_count, task)
    for row in range(first_row, end_row):
        token, key = indexing.step.batch.tokens + row, floats_of(indexing.keys, row)
        if (token.position + 1) % indexing.block:
            store_values(_key(indexing, token, token.position), key, size, indexing.key_encoding)
    return 0


@kernel
def pool_index_keys(indexing: Indexing, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(indexing.row_count)
    heads, (first_row, end_row) = indexing.pooled, task_rows(indexing.row_count, task)
    for row in range(first_row, end_row):
        token, total = indexing.step.batch.tokens + row, floats_of(indexing.keys, row)
        if (token.position + 1) % indexing.block:
            continue
        at_start = heads.batch.tokens + row
        _copy_token(at_start, token)
        _move_back(indexing.step.batch.table, at_start, indexing.block - 1)
        for position in range(at_start.position, token.position):
            key = _key(indexing, token, position)
            for i in range(0, heads.head_stride, LANES):
                store(total + i, load(total + i) + load_stored(key, i, indexing.key_encoding))
        for i in range(0, heads.head_stride, LANES):
            store(total + i, load(total + i) / f32(indexing.block))
        store_head(heads, 0, row, total)
    return 0


@kernel
def narrow_tokens(indexing: Indexing, task: int, thread: int) -> int:
    """All of `narrowed` but the slots that are picked. It is too little work for a task."""
    batch, narrowed, room = indexing.step.batch, indexing.narrowed, (indexing.picked + 1) * indexing.block
    narrowed.set_count = indexing.query_rows = most = 0
    for number in range(indexing.set_count[0]):
        query_set, may_join = batch.query_sets + number, False
        for row in range(query_set.first, query_set.first + query_set.count):
            token, blocks = narrowed.tokens + row, _scored_blocks(indexing, batch.tokens + row)
            _copy_token(token, batch.tokens + row)
            if blocks:
                token.position -= (blocks - indexing.picked) * indexing.block
                token.prompt_slots, token.prompt_length = indexing.slots + row * room, token.position + 1
                indexing.query_rows, most = row + 1, max(most, blocks)
            if blocks or not may_join:
                own = narrowed.query_sets + narrowed.set_count
                own.first, own.count, own.shared = row, 0, token.prompt_length if blocks else query_set.shared
                narrowed.set_count += 1
            (narrowed.query_sets + (narrowed.set_count - 1)).count += 1
            may_join = blocks == 0
    indexing.score_stride = most + 2 * LANES
    return 0


@kernel
def _score(indexing: Indexing, first: int, count: int, start: int, stop: int, scratch: Bytes) -> None:
    """Blocks [start, stop) for the rows from `first`, all of which have them in the last one's slots."""
    scoring, last = indexing.scoring, indexing.step.batch.tokens + (first + count - 1)
    heads, members, in_integers = scoring.heads, scoring.heads.query_heads, is_in_integers(scoring)
    keys = as_longs(scratch + 4 * PANEL * heads.head_stride)  # after a panel
    scales = as_floats(keys + PANEL)
    totals, products = scales + PANEL, scales + 2 * PANEL  # the latter are [count * members, PANEL]
    queries = heads.queries + first * members * heads.query_bytes
    for block in range(start, stop, PANEL):
        taken = min(stop - block, PANEL)
        for index in range(PANEL):
            key = _key(indexing, last, (block + min(index, taken - 1) + 1) * indexing.block - 1)
            keys[index] = address_of(key)
            if in_integers:
                scales[index] = as_floats(key + heads.key_bytes)[-1]
        score(scoring, keys, taken, queries, count * members, products, PANEL, scratch)
        for row in range(count):
            for i in range(0, taken, LANES):
                total = splat(0)
                for query in range(row * members, (row + 1) * members):
                    product = load(products + (query * PANEL + i))
                    if in_integers:
                        query_scale = as_floats(queries + (query + 1) * heads.query_bytes)[-1]
                        product = load_int32(products + (query * PANEL + i)) * load(scales + i) * query_scale
                    total = total + larger(splat(0), product)
                store(totals + i, total)
            copy_bytes(indexing.scores + ((first + row) * indexing.score_stride + block), totals, 4 * taken)


@kernel
def score_blocks(indexing: Indexing, task: int, thread: int) -> int:
    parts, batch = -(-indexing.score_stride // SCORED_BLOCKS), indexing.step.batch
    if task == COUNT_TASKS:
        return parts * indexing.set_count[0] if indexing.query_rows else 0
    (part, number), scratch, most = divmod(task, indexing.set_count[0]), scratch_of(indexing.step, thread), 0
    query_set, start = batch.query_sets + number, part * SCORED_BLOCKS
    rows = range(query_set.first, query_set.first + query_set.count)
    for row in rows:
        most = max(most, _scored_blocks(indexing, batch.tokens + row))
    stop = min(most, start + SCORED_BLOCKS)
    shared = max(min(query_set.shared // indexing.block, stop), start)
    _score(indexing, query_set.first, query_set.count, start, shared, scratch)
    for row in rows:
        _score(indexing, row, 1, shared, min(_scored_blocks(indexing, batch.tokens + row), stop), scratch)
    return 0


@kernel
def _lowest_picked(scores: Floats, count: int, picked: int) -> float:
    """No score is negative, so their bits are in their order."""
    low, high = 0, _INFINITY
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if rank_of(scores, count, bits_float(middle)) <= picked else (middle + 1, high)
    return bits_float(low)


@kernel
def pick_blocks(indexing: Indexing, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return indexing.query_rows
    token, size = indexing.step.batch.tokens + task, indexing.block
    blocks, scores = _scored_blocks(indexing, token), indexing.scores + task * indexing.score_stride
    if blocks == 0:
        return 0
    store(scores + blocks, splat(0))
    lowest, slots = _lowest_picked(scores, blocks, indexing.picked), (indexing.narrowed.tokens + task).prompt_slots
    ties = indexing.picked + 1 - rank_of(scores, blocks, lowest)
    for block in range(blocks + 1):
        is_tied = block < blocks and ties > 0 and scores[block] == lowest
        if is_tied or block == blocks or scores[block] > lowest:
            ties -= int(is_tied)
            for position in range(block * size, min((block + 1) * size, token.position + 1)):
                slots[0], slots = listed_slot(token, position)[0], slots + 1
    return 0
