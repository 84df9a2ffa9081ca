"""The phases of a stack with several residual streams. Rows of them hold one after another, each padded."""

from logitry.backends.native.memory import Bytes, Floats, Longs, Record
from logitry.backends.native.records.ops import Rows, StepContext

BLOCK = 32  # values of a quantised row that share a scale


class Streams(Record):
    step: StepContext
    row_count: Longs
    count: int
    width: int  # of one
    stride: int  # the same, padded
    sums: Rows  # of floats, as are all rows here but the targets
    deviations: Floats  # [rows, count]: the inverse of each one's root mean square
    # What `add_to_streams` does first. With no shares, each stream becomes the update, and with no update it stays.
    update: Rows
    shares: Floats  # [rows, shares_stride]: logits
    shares_stride: int
    factors: Floats  # [count, stride], of the norm
    epsilon: float
    gates: Rows  # for `mix_streams`
    target: Rows  # may be null for `add_to_streams`


class NgramLookup(Record):
    step: StepContext
    row_count: Longs
    order: int  # of the longest n-grams
    multipliers: Longs
    boundary: int
    heads_per_order: int
    sizes: Longs  # [heads]
    head_width: int
    shards: Longs  # their addresses
    shard_rows: int
    referenced: Bytes  # keeps them mapped
    row_stride: int
    row_bytes: int
    halves: Floats  # the value of each float16, where rows or their blocks have such. Otherwise null
    fp8_values: Floats  # likewise, of each byte
    encoding: int  # of rows that have neither
    levels: Floats  # the value of each, where rows are in blocks. Otherwise null
    bits: int
    has_minimum: int
    block_bytes: int  # a scale, any minimum, any fifth bits, then the levels: two to a byte, half a block apart
    target: Rows


class NgramGating(Record):
    streams: Streams  # whose factors are those of the key's norm times the query's, over the root of the width
    projected: Rows  # a key for each stream, then the value
    taps: int
    dilation: int
    weights: Floats  # [taps, count, stride], with the value's norm in them: the oldest input's first
    gates: Floats  # [rows, count]
    cache: Bytes  # this store's part of the first page: [slot in page, the value, then a number for each stream]
    page_bytes: int
    slot_bytes: int
    channels: int  # of a slot, padded
    cache_encoding: int
