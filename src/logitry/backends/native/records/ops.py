"""A stack's phases. A `row_count` points into the Batch, so that one list of phases serves every step."""

from logitry.backends.native.memory import Bytes, Floats, Ints, Longs, Record
from logitry.backends.native.records.adapters import RowTerms
from logitry.backends.native.records.batch import Batch

ACTIVATION_KINDS = ("silu", "gelu", "exact_gelu", "relu", "squared_relu")


class StepContext(Record):
    """What all phases share."""

    batch: Batch
    threads: int
    lightly_prefetched_rows: int
    scratch: Bytes  # [threads, scratch_bytes]
    scratch_bytes: int
    terms: RowTerms  # null while no row has an adapter


class Rows(Record):
    """Activations, a row for each token, with zeros from `width` to the end of the last panel."""

    data: Bytes
    stride: int
    width: int
    encoding: int
    panel_bytes: int
    rescale: float  # under ADDED, each sum is multiplied by this


class Normalisation(Record):
    step: StepContext
    row_count: Longs
    source: Rows  # of floats
    factors: Floats  # null to copy the rows
    bias: Floats
    centred: int  # 1 for a layer norm, 0 for an RMS norm
    epsilon: float
    keeps: int  # 1 writes the result over the source as well
    target: Rows


class Heads(Record):
    """Where a projection's heads go: the queries, then any keys, then any values."""

    batch: Batch
    query_heads: int
    kv_heads: int
    group_heads: int  # query heads for each kv head
    head_width: int
    head_stride: int  # the padded head width
    latent_stride: int  # if not 0, there are no values, and this much of each key stands for one
    normed_kinds: int  # a bit each for queries, keys and values
    norm_factors: Floats  # [heads, head_stride]
    epsilon: float
    query_rotations: Floats  # [positions, cosines then sines], or null
    key_rotations: Floats
    axes: Floats  # [3, head_stride / 2]: 1 where a pair is on that axis of the spec's Rope, and else 0; or null
    queries: Bytes  # [kv head, token_capacity, group_heads, query_bytes]
    token_capacity: int
    query_bytes: int
    cache: Bytes  # this store's part of the first page
    slot_map: Ints  # from a token's slot to its place in the cache, or null if that is the same
    page_bytes: int
    key_bytes: int
    cache_encoding: int  # also that of the queries, but that they are never in 8 bits


class ActivationRecord(Record):
    """The spec's Activation."""

    kind: int  # its place in ACTIVATION_KINDS
    slope: float
    limit: float
    shift: float
    gating: int
    other_rows: Rows  # of floats


class Operand(Record):
    """A weight format within a matmul, with the inputs in that format's encoding."""

    inputs: Bytes
    stride: int
    encoded_bytes: int  # of PANEL inputs
    tiles: Longs  # the format's functions: [streaming, rows - 1], its reader, and any that unpacks, with [rows - 1]
    square_bytes: int  # of PANEL inputs of a panel
    tile_rows: int  # these two as the format's
    unpacked_from: int
    chunk_depth: int  # squares that every tile of rows passes over before the next ones
    joined_depth: int  # the same for many tiles, whose sums would otherwise be stored and loaded too often
    stream_depth: int  # squares that are prefetched at a time in several streams


class Matmul(Record):
    step: StepContext
    row_count: Longs
    first_row: int  # of the inputs
    most_rows: int
    operands: Operand  # one for each format
    weights: Bytes  # [matrices, panels, depth, square_bytes]: one matrix, or one for each expert
    matrix_bytes: int
    panel_operands: Bytes  # [panels], where there are several formats; else null
    panel_starts: Longs  # likewise: the bytes before each in its matrix
    depth: int  # inputs, in panels
    units: int  # of a matrix. A unit is the panels that are finished together: a head, or a gate with its up
    unit_panels: int
    head_units: int  # if not 0, each so many units have the next `depth` inputs to themselves
    wanted: Bytes  # [units]: 0 skips one; or null
    next_weights: Bytes  # those of the next matmul
    next_home_bytes: int  # how far apart the threads start in those
    site: int  # of its first matrix, for adapters; or 0
    referenced: Bytes  # keeps alive the arrays that the weights point to
    # The epilogue, in this order:
    scales: Floats  # [matrices, outputs], or null
    softcap: float
    bias: Floats  # likewise
    bounds: Floats  # [matrices, panels, low or high], or null
    epilogue: int
    activation: ActivationRecord
    heads: Heads
    target: Rows


class LookupRecord(Record):
    step: StepContext
    row_count: Longs
    by_position: int  # or else by the token's id
    replaced: int  # this entry is looked up as the next
    replacement: int
    table: Bytes  # [entries, table_width]; null if they are the outputs of `matmul`, from `first_square` on
    table_width: int
    encoding: int
    matmul: Matmul
    first_square: int
    site: int  # for adapters, or 0
    scale: float
    target: Rows


class WholeProjection(Record):
    """Heads whose norm spans them all, and so has to wait for the matmul's end."""

    row_count: Longs
    source: Rows
    heads: Heads
    head_count: int


class AttentionRecord(Record):
    step: StepContext
    set_count: Longs
    heads: Heads
    tiles: Longs  # for the queries' type
    sliding_window: int
    scale: float
    softcap: float
    sinks: Floats  # [query heads], or null
    over_source: int
    sees_crops_whole: int
    is_paired: int  # as model/blocks/attention.py describes
    relative_bias: Floats  # [query heads, 2 * bias_reach + 1] over the scale, with ends flat for a vector; or null
    bias_reach: int
    slices: int  # how many tasks share a query set's rows in this step
    splits: int  # and its positions
    partials: Floats  # what the latter leave to be folded
    capacity: int  # of that, in floats
    target: Rows


class Gating(Record):
    """source * sigmoid(gates)"""

    row_count: Longs
    source: Rows  # of floats, which it overwrites
    gates: Rows
    target: Rows


class Routing(Record):
    """A step's rows on their way through a mixture. A pair is a row with one of its chosen experts."""

    step: StepContext
    row_count: Longs
    logits: Rows
    experts: int
    chosen: int
    renormalised: int
    choice_bias: Floats  # [padded experts] to route by sigmoids, or else null
    groups: int
    chosen_groups: int
    epsilon: float
    expert_scales: Floats
    pair_experts: Ints  # [rows, chosen], best first
    pair_weights: Floats
    pair_places: Ints  # in the order by expert
    starts: Longs  # [experts + 1]: each expert's first place
    active: Longs  # [active_count]: the experts that were chosen
    active_count: int
    source: Rows
    sorted_inputs: Rows  # [places]
    sorted_outputs: Rows
    shared_outputs: Rows  # or null
    shared_logits: Rows  # null for a weight of one
    target: Rows


class Reduction(Record):
    """A matmul's inputs on their way down to the ranks of their rows' adapters."""

    matmul: Matmul
    routing: Routing  # or null
    groups: int  # the most in this step


class ExpertMatmul(Record):
    matmul: Matmul
    routing: Routing
