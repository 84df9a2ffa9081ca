"""The numbers that the kernels share with the code that prepares them."""

PANEL = 64  # weights are packed in panels of this many outputs, and every width is padded to a multiple of it
TILE_ROWS = 6
TASK_ROWS = 192  # the most rows in one task of a matmul, and in one chunk of logits
ROWS_PER_TASK = 8  # of a kernel that works row by row
CACHE_LINE = 64  # bytes

# Encodings of activations. ADDED is float32 that each write adds to, as the residual stream is.
FLOAT32, BFLOAT16, INT8, ADDED = range(4)
ENCODED_BYTES = (4 * PANEL, 2 * PANEL, PANEL + 8, 4 * PANEL)  # of PANEL values; INT8 adds a scale and a correction

# A matmul's epilogue writes its outputs as they are, or activated, or as attention's heads.
PLAIN, ACTIVATE, TO_HEADS = range(3)
# What an activation is multiplied by: nothing, the next panel of the same matmul, or other rows.
UNGATED, NEXT_PANEL, OTHER_ROWS = range(3)

PAGE_SLOTS = 64  # the KV cache is [page, store, kv head, key or value, slot in page, head width]
QUERY_ROWS = 96  # attention takes about this many queries to each key that it gathers
PANEL_VALUES = 128  # and this many values at a time, so that its sums are seldom stored and loaded
KEYS_AHEAD = 48  # how far ahead it prefetches

COUNT_TASKS = -1  # a phase's kernel, given this for its task, returns how many tasks it has
LINE_WORDS = 16  # int64s that keep two counters off one cache line, or one pair of lines
RING_PHASES = 1 << 16


def padded(size: int) -> int:
    return -(-size // PANEL) * PANEL
