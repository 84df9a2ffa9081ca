"""The numbers that the kernels share with the code that prepares them."""

PANEL = 64  # weights are packed in panels of this many outputs, and every width is padded to a multiple of it
TILE_ROWS = 6
TASK_ROWS = 192  # the most rows in one task of a matmul, and in one chunk of logits
ROWS_PER_TASK = 8  # of a kernel that works row by row
STAGED_PANELS = 8  # of activations, which are encoded together
CACHE_LINE = 64  # bytes
STREAMED_ROWS = 2  # up to this many prefetch far ahead, in the target's streams. Several streams slow four rows
STREAMING_TILES = 3  # up to this many read the weights as they are packed, and prefetch more than a line a step

# Encodings of activations. ADDED is float32 that each write adds to, as the residual stream is.
# The last two are of whole heads of attention, as kernels/model/integer_heads.py describes.
FLOAT32, BFLOAT16, INT8, ADDED, BLOCK_INT8, HEAD_INT16, HEAD_INT8 = range(7)
# PANEL values in 8 bits are followed by 32-bit words: their scale, then the negated sum of each block of them. INT8 is
# rotated first, and is one block. BLOCK_INT8 has two blocks of 32, four of 16, and then their sums again as floats.
SCALE_AT, NEGATED_SUMS_AT = PANEL, {64: PANEL + 4, 32: PANEL + 4, 16: PANEL + 12}
FLOAT_SUMS_AT = {32: PANEL + 28, 16: PANEL + 36}
# Last come the starts of 16-bit sums (formats/int8.py): where, for levels around which zero, and for how many steps.
OFFSETS = {INT8: (PANEL + 8, 128, 8), BLOCK_INT8: (PANEL + 52, 32, 4)}
ENCODED_BYTES = (4 * PANEL, 2 * PANEL, PANEL + 16, 4 * PANEL, PANEL + 68)  # of PANEL values
RUN_INPUTS_LENGTH, RUN_ROUNDING = 170, 2  # the most that a run's levels may have, and that rounding can add to it
UNPACKED_BYTES = 1 << 17  # a thread's room for unpacked weights

# A matmul's epilogue writes its outputs as they are, or activated, or as attention's heads, or as its paired queries.
PLAIN, ACTIVATE, TO_HEADS, TO_QUERY_PAIRS = range(4)
# What an activation is multiplied by: nothing, the next panel of the same matmul, or other rows.
UNGATED, NEXT_PANEL, OTHER_ROWS = range(3)

QUERY, KEY, VALUE = range(3)  # the kinds of head
PAGE_SLOTS = 64  # the KV cache is [page, store, kv head, key or value, slot in page, head width]
QUERY_ROWS = 96  # attention takes about this many queries to each key that it gathers
SPLIT = 256  # and this many positions at a time
SPLIT_SCORES = SPLIT + PANEL + 16  # a row of scores, with room for a last tile and off its neighbours' cache sets
WEIGHT_LEVELS = 8190  # of the largest weight in a split, where attention is in integers
VALUE_LEVELS = 2**31 // (SPLIT * (WEIGHT_LEVELS + 2)) - 1

COUNT_TASKS = -1  # a phase's kernel, given this for its task, returns how many tasks it has
LINE_WORDS = 16  # int64s that keep two counters off one cache line, or one pair of lines
RING_PHASES = 1 << 16


def padded(size: int) -> int:
    return -(-size // PANEL) * PANEL


def head_bytes(width: int, encoding: int) -> int:
    size = padded(width)
    return {FLOAT32: 4 * size, BFLOAT16: 2 * size, HEAD_INT16: 2 * size + 4, HEAD_INT8: size + 4}[encoding]
