"""The phases of short convolutions and gated delta nets."""

from logitry.backends.native.memory import Bytes, Floats, Longs, Record
from logitry.backends.native.records.ops import Rows, StepContext

COLUMNS = 32  # a delta net's matrices are stored in strips this wide, each of which fits the first-level cache
BLOCK_TOKENS = 16  # and a strip takes this many tokens of a run at a time


class Convolution(Record):
    step: StepContext
    row_count: Longs
    projected: Rows  # of floats: the input gates, the values, then the output gates, each `channels` wide
    channels: int  # padded
    taps: int
    weights: Floats  # [taps + 1, channels]: the oldest input's first, and the bias last
    cache: Bytes  # this store's part of the first page: [slot in page, channels]
    page_bytes: int
    slot_bytes: int
    cache_encoding: int
    target: Rows


class DeltaRule(Record):
    """A key head's *channels* are its query, its key, then the values of its members, each padded to its stride.

    Its part of a state is the last inputs [taps - 1, channels], then [members, strips, key_width, COLUMNS].
    """

    step: StepContext
    over_spans: int  # or else over the groups' chains
    projected: Rows  # of floats, in which each of these starts a part:
    keys_at: int
    values_at: int
    gates_at: int
    strengths_at: int
    decays_at: int
    key_heads: int
    members: int  # value heads for each key head: member m of key head k is k * head_step + m * member_step
    head_step: int
    member_step: int
    key_width: int
    key_stride: int
    value_width: int
    value_stride: int
    channels: int
    taps: int
    weights: Floats  # [key heads, taps, channels]
    rates: Floats  # [value heads]
    decay_bias: Floats
    norm_factors: Floats  # [value_stride]
    epsilon: float
    states: Floats  # this store's part of the first state
    state_size: int
    head_size: int
    zeros: Floats  # [head_size]
    target: Rows
