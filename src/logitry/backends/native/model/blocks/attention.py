"""Attention: a matmul whose epilogue normalises, rotates and stores each head, the kernel, and the output matmul."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logitry.backends.native.constants import (
    BFLOAT16,
    FLOAT32,
    HEAD_INT16,
    PANEL,
    SPLIT,
    SPLIT_SCORES,
    TO_HEADS,
    TO_QUERY_PAIRS,
    head_bytes,
    padded,
)
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.kv_cache import head_stride
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import Inputs, StackPlan
from logitry.backends.native.records import ops
from logitry.models.files.weights import norm_factors, read_floats
from logitry.models.spec import VISION, Attention, Linear, RelativeBias, Rope

Narrowing = Callable[[ops.AttentionRecord], None]  # adds phases that choose which keys the record's queries see
_TILES = {FLOAT32: "float32", BFLOAT16: "bfloat16", HEAD_INT16: "int16"}  # by the queries' encoding
_PARTIAL_FLOATS = 1 << 24  # a step whose splits would leave more is not divided by split


def add(plan: StackPlan, op: Attention, inputs: Inputs, target: ops.Rows, narrow: Narrowing | None = None) -> None:
    if is_paired := _can_pair(plan, op):
        op = replace(op, kv_heads=op.heads // 2, head_width=PANEL)
    heads, encoding = heads_record(plan, op), plan.input_encoding(op.output)
    columns, is_padded = _places(op, op.heads, None), heads.head_stride > op.head_width
    # Blocks of weights cannot be spread out to match.
    closes_gaps = _is_dense(plan, op) or (is_padded and plan.is_in_blocks(op.output.weight))
    width = (op.kv_heads if is_paired else op.heads) * heads.head_stride
    mixed = plan.rows("mixed", width, FLOAT32 if closes_gaps else encoding)
    (_project_pairs if is_paired else _project)(plan, op, inputs, heads)
    if op.alignment_heads:
        _add_alignment(plan, op, inputs)
    ungated = plan.rows("ungated", mixed.width) if op.gated or op.head_gate else mixed
    attend(plan, op, heads, ungated, narrow).set(is_paired=is_paired)
    if op.gated or op.head_gate:
        _gate(plan, op, inputs, ungated, mixed)
    output = Matrix.of(op.output)
    if closes_gaps:
        gap = np.setdiff1d(np.arange(heads.head_stride), columns)[0]  # which holds a zero
        taken = np.pad(columns, (0, output.inputs - len(columns)), constant_values=gap)
        mixed = plan.reorder(mixed, taken, plan.rows("joined", len(columns), encoding))
    elif is_padded:
        output = replace(output, inputs=mixed.width, columns=columns)
    plan.multiply(output, mixed, target=target)


def attend(
    plan: StackPlan, op: Attention, heads: ops.Heads, target: ops.Rows, narrow: Narrowing | None = None
) -> ops.AttentionRecord:
    attention = ops.AttentionRecord(
        step=plan.step,
        set_count=plan.set_count,
        heads=heads,
        tiles=plan.library.tiles(plan.library.formats[_TILES[_query_encoding(plan)]]),
        sliding_window=op.sliding_window,
        scale=op.scale,
        softcap=op.softcap,
        sinks=read_floats(plan.weights, op.sinks) if op.sinks else None,
        over_source=op.over_source,
        partials=plan.shared("partials", lambda: allocate(_PARTIAL_FLOATS, np.float32)),
        capacity=_PARTIAL_FLOATS,
        target=target,
    )
    if op.relative_bias:
        table = _bias_table(plan, op.relative_bias) / np.float32(op.scale)
        attention.set(
            relative_bias=plan.shared((op.relative_bias, op.scale), lambda: table), bias_reach=table.shape[1] // 2
        )
    plan.reserve_scratch(_scratch_bytes(plan, op))
    if narrow:
        narrow(attention)
    plan.phases += [("attend", attention), ("fold_splits", attention)]
    return attention


def matrix_of_heads(op: Attention, linears: list[Linear], rotated: int = 0) -> Matrix:
    """With a unit for each padded head. The first `rotated` Linears are laid out for the rope."""
    parts, stride, outputs = [], padded(op.head_width), 0
    for index, linear in enumerate(linears):
        count = linear.outputs // op.head_width
        parts.append((linear, outputs + _places(op, count, op.rope if index < rotated else None)))
        outputs += count * stride
    return Matrix(parts, outputs, padded(linears[0].inputs), stride // PANEL)


def _bias_table(plan: StackPlan, bias: RelativeBias) -> np.ndarray:
    buckets = np.pad(bias.buckets, PANEL, mode="edge")
    return np.ascontiguousarray(read_floats(plan.weights, bias.weight)[buckets].T)


def _gate(plan: StackPlan, op: Attention, inputs: Inputs, source: ops.Rows, target: ops.Rows) -> None:
    gates = plan.rows("gates", target.width)
    if op.head_gate:
        of_heads = plan.rows("gates of heads", op.heads)
        plan.multiply(Matrix.of(op.head_gate), inputs, target=of_heads)
        plan.reorder(of_heads, np.arange(op.heads).repeat(padded(op.head_width)), gates)
    else:
        plan.multiply(matrix_of_heads(op, op.gates), inputs, target=gates)
    plan.phases.append(("gate_rows", ops.Gating(row_count=plan.row_count, source=source, gates=gates, target=target)))


def _project(plan: StackPlan, op: Attention, source: Inputs, heads: ops.Heads) -> None:
    pieces = len(op.queries)
    matrix = matrix_of_heads(op, [linear for linear in (*op.queries, op.key, op.value) if linear], rotated=pieces + 1)
    count, factors, normed_kinds = matrix.outputs // heads.head_stride, np.zeros(matrix.outputs, np.float32), 0
    norms = op.query_norm, op.key_norm, op.value_norm
    rows = [places for _, places in matrix.parts]
    for kind, (norm, places) in enumerate(zip(norms, [np.concatenate(rows[:pieces]), *rows[pieces:]], strict=False)):
        if norm:
            factors[places] = np.resize(norm_factors(plan.weights, norm, op.head_width), len(places))
            normed_kinds |= 1 << kind
            heads.set(normed_kinds=normed_kinds, norm_factors=factors, epsilon=norm.epsilon)
    if op.norm_across_heads or (_is_dense(plan, op) and not normed_kinds):
        whole = plan.rows("whole projection", matrix.outputs)
        if op.norm_across_heads:
            plan.multiply(matrix, source, target=whole)
        else:
            _multiply_and_spread(plan, matrix, source, whole)
        record = ops.WholeProjection(row_count=plan.row_count, source=whole, heads=heads, head_count=count)
        plan.phases.append(("store_whole_projection", record))
    else:
        plan.multiply(matrix, source, epilogue=TO_HEADS, heads=heads)
    plan.mark_stored(op.store)


def _is_dense(plan: StackPlan, op: Attention) -> bool:
    """Whether its matmuls leave out the heads' padding. For SigLIP's heads of 72, that is a fifth of a layer's."""
    return plan.stack.name == VISION and op.head_width % PANEL > 0


def _multiply_and_spread(plan: StackPlan, matrix: Matrix, source: Inputs, target: ops.Rows) -> None:
    *starts, width = np.cumsum([0, *(padded(linear.outputs) for linear, _ in matrix.parts)]).tolist()
    parts, taken = [], np.full(matrix.outputs, width)  # a zero's column
    for start, (linear, places) in zip(starts, matrix.parts, strict=True):
        taken[places] = start + np.arange(linear.outputs)
        parts.append((linear, taken[places]))
    dense = plan.rows("dense projection", width + 1)
    plan.multiply(Matrix(parts, width, matrix.inputs), source, target=dense)
    plan.reorder(dense, taken, target)


def _can_pair(plan: StackPlan, op: Attention) -> bool:
    """Padding heads of half a panel, as MiniLM's, would double their matmuls. Instead two keys, or two values, make
    one head, which their two queries share: each has zeros against the other's key, and keeps its half of the result.
    """
    is_plain = not (op.rope or op.gated or op.query_norm or op.key_norm or op.value_norm) and op.kv_heads == op.heads
    return plan.stack.inputs.of_source and is_plain and 2 * op.head_width == PANEL and op.heads % 2 == 0


def _project_pairs(plan: StackPlan, op: Attention, source: Inputs, heads: ops.Heads) -> None:
    assert op.key and op.value
    stored = heads.copy().set(query_heads=0)
    plan.multiply(matrix_of_heads(op, [op.key, op.value]), source, epilogue=TO_HEADS, heads=stored)
    plan.mark_stored(op.store)
    plan.multiply(Matrix.of(op.query), source, epilogue=TO_QUERY_PAIRS, heads=heads)


def _add_alignment(plan: StackPlan, op: Attention, source: Inputs) -> None:
    queries = op.query.split(*[op.head_width] * op.heads)
    matrix = matrix_of_heads(op, [queries[head] for head in op.alignment_heads])
    target = plan.rows(f"alignment queries {op.store}", matrix.outputs)
    matmul = plan.matmul([matrix], source).set(row_count=plan.batch.field("output_count"), target=target, most_rows=0)
    plan.phases.append(("multiply", matmul))
    plan.alignment_matmuls.append((op, matmul))


def _query_encoding(plan: StackPlan) -> int:
    return min(plan.settings.cache_encodings.heads, HEAD_INT16)


def heads_record(plan: StackPlan, op: Attention) -> ops.Heads:
    stride, capacity = head_stride(op), plan.most_tokens
    query_bytes = head_bytes(stride, _query_encoding(plan))
    size = capacity * op.heads * query_bytes
    heads = ops.Heads(
        batch=plan.batch,
        query_heads=op.heads,
        kv_heads=op.kv_heads,
        group_heads=op.heads // op.kv_heads,
        head_width=op.head_width,
        head_stride=stride,
        queries=plan.shared(("queries", size), lambda: allocate(size, np.uint8)),
        token_capacity=capacity,
        query_bytes=query_bytes,
        **plan.kv_cache.fields_of_heads(op),
    )
    if op.rope:
        plan.rotations.supply(heads, op.rope)
    return heads


def _places(op: Attention, heads: int, rope: Rope | None) -> np.ndarray:
    """Where each value of these heads lies once they are padded.

    A rotation pairs a padded head's halves, so each half starts with one side of the rope's pairs.
    """
    stride, half = padded(op.head_width), op.head_width // 2
    pairs = len(rope.frequencies) if rope else half
    lower, upper = np.arange(half), stride // 2 + np.arange(op.head_width - half)
    within = np.concatenate([lower[:pairs], upper[:pairs], lower[pairs:], upper[pairs:]])
    if op.head_width % 2 and not rope:
        within = np.arange(op.head_width)
    return (stride * np.arange(heads)[:, None] + within).ravel()


def _scratch_bytes(plan: StackPlan, op: Attention) -> int:
    """As `attend` divides it: a panel, then two partials and the scores of each query, then scales and addresses."""
    tokens, stride = plan.settings.set_tokens, head_stride(op)
    floats = PANEL * max(stride, SPLIT) + tokens * op.heads // op.kv_heads * (2 * (stride + PANEL) + SPLIT_SCORES)
    return 4 * (floats + 3 * SPLIT_SCORES) + 8 * (2 * tokens * SPLIT + PANEL)
