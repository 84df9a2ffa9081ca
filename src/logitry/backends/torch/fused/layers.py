"""What a layer does between its matrix products, attention aside: one kernel each, computed in float32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from logitry.backends.torch.memory import power_of_two
from logitry.backends.torch.queries import Inputs
from logitry.models.architecture import Architecture

_COLUMNS = 1024


def add_and_norm(
    stream: Tensor, update: Tensor | None, weight: Tensor, bias: Tensor | None, shape: Architecture
) -> tuple[Tensor, Tensor]:
    """The sum overwrites `stream`."""
    normed, sizes = torch.empty_like(stream), (shape.width, power_of_two(shape.width))
    _add_and_norm[len(stream),](stream, update, weight, bias, normed, shape.norm_epsilon, shape.norm == "layer", *sizes)
    return stream, normed


@triton.jit
def _add_and_norm(
    stream, update, weight, bias, normed, epsilon, CENTRED: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr
):
    columns = tl.arange(0, PADDED)
    inside, places = columns < WIDTH, tl.program_id(0).to(tl.int64) * WIDTH + columns
    x = tl.load(stream + places, inside, 0).to(tl.float32)
    if update is not None:
        x += tl.load(update + places, inside, 0).to(tl.float32)
        tl.store(stream + places, x, inside)
    if CENTRED:
        x = tl.where(inside, x - tl.sum(x) / WIDTH, 0)
    x *= tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
    x *= tl.load(weight + columns, inside, 0).to(tl.float32)
    if bias is not None:
        x += tl.load(bias + columns, inside, 0).to(tl.float32)
    tl.store(normed + places, x, inside)


def activate(x: Tensor, shape: Architecture) -> Tensor:
    activated, grid = x.new_empty(len(x), shape.inner_width), (len(x), triton.cdiv(shape.inner_width, _COLUMNS))
    _activate[grid](x, activated, shape.mlp == "gated_silu", shape.inner_width, _COLUMNS)
    return activated


@triton.jit
def _activate(inputs, activated, GATED: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    if GATED:
        x = tl.load(inputs + 2 * row * WIDTH + columns, inside, 0).to(tl.float32)
        x *= tl.sigmoid(x) * tl.load(inputs + (2 * row + 1) * WIDTH + columns, inside, 0).to(tl.float32)
    else:
        x = tl.load(inputs + row * WIDTH + columns, inside, 0).to(tl.float32)
        x *= tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))  # (1 + tanh(y)) / 2 is sigmoid(2 y)
    tl.store(activated + row * WIDTH + columns, x, inside)


def rotate_and_store(
    qkv: Tensor, qk_norm: Tensor | None, rotations: Tensor | None, inputs: Inputs, cache: Tensor, shape: Architecture
) -> Tensor:
    queries = qkv.new_empty(len(qkv), shape.heads, shape.head_width)
    sizes = (shape.heads, shape.kv_heads, shape.head_width, power_of_two(shape.head_width))
    grid = (len(qkv), shape.heads + 2 * shape.kv_heads)
    _rotate_and_store[grid](qkv, qk_norm, rotations, inputs, queries, *cache, shape.norm_epsilon, *sizes, num_warps=1)
    return queries


@triton.jit
def _rotate_and_store(
    qkv, qk_norm, rotations, inputs, queries, keys, values, epsilon,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    query, head, columns = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, PADDED)
    inside, partners = columns < WIDTH, (columns + WIDTH // 2) % WIDTH
    source = qkv + (query * (HEADS + 2 * KV_HEADS) + head) * WIDTH
    x = tl.load(source + columns, inside, 0).to(tl.float32)
    stored = tl.load(inputs.slots + query) * KV_HEADS + head - HEADS
    if head >= HEADS + KV_HEADS:
        tl.store(values + (stored - KV_HEADS) * WIDTH + columns, x, inside)
        return
    partner = tl.load(source + partners).to(tl.float32)
    if qk_norm is not None:
        scale = tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
        x *= scale * tl.load(qk_norm + head * WIDTH + columns, inside, 0).to(tl.float32)
        partner *= scale * tl.load(qk_norm + head * WIDTH + partners).to(tl.float32)
    if rotations is not None:
        cosines = rotations + tl.load(inputs.positions + query) * WIDTH + columns % (WIDTH // 2)
        x = x * tl.load(cosines) + tl.where(columns < WIDTH // 2, -partner, partner) * tl.load(cosines + WIDTH // 2)
    if head < HEADS:
        tl.store(queries + (query * HEADS + head) * WIDTH + columns, x, inside)
    else:
        tl.store(keys + stored * WIDTH + columns, x, inside)
