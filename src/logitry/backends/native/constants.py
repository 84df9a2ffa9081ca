"""The numbers that the kernels share with the code that prepares them."""

PANEL = 64  # weights are packed in panels of this many outputs, and every width is padded to a multiple of it
TILE_ROWS = 6
TASK_ROWS = 192  # the most rows in one task of a matmul, and in one chunk of logits
ROWS_PER_TASK = 8  # of a kernel that works row by row
CACHE_LINE = 64  # bytes

# Encodings of activations. ADDED is float32 that each write adds to, as the residual stream is.
FLOAT32, BFLOAT16, INT8, ADDED, BLOCK_INT8 = range(5)
# PANEL values in 8 bits are followed by 32-bit words: their scale, then the negated sum of each block of them. INT8 is
# rotated first, and is one block. BLOCK_INT8 has two of 32, then four of 16, then the two sums of 32 as floats.
SCALE_AT, NEGATED_SUMS_AT, FLOAT_SUMS_AT = PANEL, {64: PANEL + 4, 32: PANEL + 4, 16: PANEL + 12}, PANEL + 28
ENCODED_BYTES = (4 * PANEL, 2 * PANEL, PANEL + 8, 4 * PANEL, PANEL + 36)  # of PANEL values

# A matmul's epilogue writes its outputs as they are, or activated, or as attention's heads.
PLAIN, ACTIVATE, TO_HEADS = range(3)
# What an activation is multiplied by: nothing, the next panel of the same matmul, or other rows.
UNGATED, NEXT_PANEL, OTHER_ROWS = range(3)

PAGE_SLOTS = 64  # the KV cache is [page, store, kv head, key or value, slot in page, head width]
QUERY_ROWS = 96  # attention takes about this many queries to each key that it gathers
SPLIT = 128  # and this many positions at a time
SPLIT_SCORES = SPLIT + PANEL + 16  # a row of scores, with room for a last tile and off its neighbours' cache sets
KEYS_AHEAD = 48  # how far ahead it prefetches

COUNT_TASKS = -1  # a phase's kernel, given this for its task, returns how many tasks it has
LINE_WORDS = 16  # int64s that keep two counters off one cache line, or one pair of lines
RING_PHASES = 1 << 16


def padded(size: int) -> int:
    return -(-size // PANEL) * PANEL
