"""The arguments of the kernels, and the constants that they share with the code that prepares them."""

from logitry.backends.native.memory import Bytes, Floats, Ints, Longs, Mirror, Record
from logitry.backends.protocol import GROUP, SPAN

# Precisions. docs/architecture.md shows how each lays out weights and activations.
FLOAT32, BFLOAT16, INT8 = range(3)
STRIP = 64  # weights are packed in strips of this many outputs, and every width is padded to a multiple of it
INT8_INPUT_BYTES = STRIP + 8  # 64 inputs, their scale, and a correction for unsigned weights
TILE_ROWS = 6
BLOCK_ROWS = 192  # the most rows in one task of a matrix product, and in one chunk of logits
QUERY_ROWS = 96  # attention takes about this many queries to each key that it gathers
PAGE_SLOTS = 64  # the KV cache is [page, layer, kv head, key or value, slot in page, head width]

# What a matrix product does with its outputs.
TO_ATTENTION, TO_RESIDUAL, GATED_SILU, GELU, TO_LOGITS = range(5)

PANEL_VALUES = 128  # and this many values at a time, so that its sums are seldom stored and loaded
KEYS_AHEAD = 48  # how far ahead it prefetches

COUNT_TASKS = -1  # a phase's kernel, given this for its task, returns how many tasks it has
LINE_WORDS = 16  # int64s that keep two counters off one cache line, or one pair of lines
RING_PHASES = 1 << 16
SCORED = -1  # a Choice's beam, where it is a position of a scored prompt


class Group(Mirror, dtype=GROUP):
    pass


class Span(Mirror, dtype=SPAN):
    pass


class Queue(Record):
    threads: int
    phases: Longs  # [RING_PHASES, kernel and argument]
    # Each of these is on its own cache line.
    submitted: Longs
    finished: Longs
    is_open: Longs  # 1 while a phase is running, or a thread is opening the next
    current: Longs  # the open phase's kernel, argument and unfinished tasks
    ranges: Longs  # [threads, LINE_WORDS]: a thread's unclaimed tasks, as next << 32 | end


class ControlsRecord(Record):
    max_tokens: int
    min_tokens: int
    end_ids: Ints
    end_count: int
    eos_ids: Ints
    eos_count: int
    stop_next: Ints
    stop_completes: Bytes
    token_bytes: Bytes
    token_starts: Ints
    bias_ids: Ints
    bias_values: Floats
    bias_count: int
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    allowed: Ints
    bad_tokens: Ints
    bad_starts: Ints
    bad_count: int
    no_repeat_ngram_size: int
    first_child: Ints
    node_tokens: Ints
    node_items: Ints
    has_grammar: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    beams: int
    candidates: int
    normalise: int
    logprobs: int
    prompt_logprobs: int


class Window(Record):
    """The protocol's Window and Guidance, and working space of the same size."""

    groups: Group
    group_count: int
    controls: ControlsRecord
    spans: Span
    span_count: int
    prompt_tokens: Ints
    prompt_slots: Ints
    own_tokens: Ints
    own_slots: Ints
    sums: Floats
    nodes: Ints
    stop_states: Ints
    masks: Ints
    satisfied: Bytes
    exhausted: Bytes
    step_limits: Longs  # [groups]: how many steps it takes before it is retired
    steps_begun: int
    spare: Ints  # as large as own_tokens
    keys: Longs  # [candidates]: see kernels/ranking.py
    kept: Longs  # [groups]: how many candidates it has so far
    locks: Longs  # [groups]


class Scores(Record):
    """Raw log-probabilities: of candidates, with alternatives by row, or of the scored positions."""

    logprobs: Floats
    ranks: Ints
    top_tokens: Ints
    top_logprobs: Floats


class Log(Record):
    tokens: Ints
    parents: Ints
    sums: Floats
    ended: Bytes
    nodes: Ints
    stop_states: Ints
    scores: Scores
    prompt: Scores


class Token(Record):
    id: int
    position: int
    slot: int
    prompt_length: int
    prompt_slots: Ints
    own_slots: Ints


class Block(Record):
    """Consecutive tokens that attend to the same slots before position `shared`."""

    first: int
    count: int
    shared: int


class Choice(Record):
    """A use of a row of logits."""

    output: int
    group: int
    beam: int
    place: int  # where the beam is SCORED: among the scored positions,
    target: int  # and the token that follows it


class Batch(Record):
    """The tokens of one step. The first `output_count`, in the first `output_block_count` blocks, need logits."""

    window: Window
    block_tokens: int
    tokens: Token
    token_count: int
    output_count: int
    blocks: Block
    block_count: int
    output_block_count: int
    choices: Choice
    first_choice: Longs  # [outputs + 1]


class Model(Record):
    """What all layers share. Rows of activations are encoded for `precision`, and queries for `cache_precision`."""

    batch: Batch
    threads: int
    precision: int
    cache_precision: int
    tiles: Longs  # [precision, streaming, rows - 1]: the functions of tiles.py
    lightly_prefetched_rows: int
    width: int
    residual: Floats  # [tokens, residual_stride]
    residual_stride: int
    embedding: Bytes  # [vocabulary, padded width], in cache_precision; null where the head holds the same values
    head: Bytes  # its packed weights
    positions: Bytes  # [positions, padded width], in cache_precision, or null
    rotations: Floats  # [positions, cosines then sines], or null
    centred: int  # 1 for a layer norm, 0 for an RMS norm
    epsilon: float
    kv_heads: int
    group_heads: int  # query heads for each kv head
    head_width: int
    head_stride: int  # the padded head width. Each half of a head is padded on its own
    queries: Bytes  # [kv head, token_capacity, group_heads, head_stride]
    token_capacity: int
    page_bytes: int
    key_bytes: int
    query_bytes: int
    input_bytes: int  # of STRIP encoded inputs
    scratch: Bytes  # [threads, scratch_bytes]
    scratch_bytes: int


class Norm(Record):
    model: Model
    rows: Longs
    weight: Floats
    bias: Floats
    target: Bytes
    target_stride: int


class Product(Record):
    model: Model
    rows: Longs
    first_row: int
    most_rows: int
    source: Bytes
    source_stride: int
    depth: int  # inputs, in groups of STRIP
    weights: Bytes
    scales: Floats  # of each output's weights, or null
    bias: Floats  # or null
    units: int  # a unit is the strips that are finished together: a head, or a gate with its up
    unit_strips: int
    group_bytes: int  # of STRIP inputs of a strip
    chunk_depth: int  # groups that every tile of rows passes over before the next ones
    wanted: Bytes  # [units]: 0 skips one; or null
    then: Bytes  # the weights of the next product
    then_home_bytes: int  # how far apart the threads start in those
    ending: int
    target: Bytes  # under TO_ATTENTION, this layer's part of the first KV page
    target_stride: int
    query_norm: Floats
    key_norm: Floats


class Attention(Record):
    model: Model
    block_count: Longs
    cache: Bytes  # this layer's part of the first page
    window: int
    target: Bytes
    target_stride: int


class Selector(Record):
    batch: Batch
    log: Log
    vocabulary: int
    padded: int  # the vocabulary, rounded up to STRIP
    known: Ints  # a bit mask
    wanted: Bytes  # [strips]
    logits: Floats  # [BLOCK_ROWS, logits_stride]
    logits_stride: int
    # For each thread:
    shaped: Floats  # [padded]
    totals: Floats  # [padded / STRIP]
    counts: Ints  # [padded], zero between uses
    keys: Longs  # [key_capacity]
    key_capacity: int
    history: Ints  # [max_length]
    max_length: int


class Chunk(Record):
    selector: Selector
    first_row: int
