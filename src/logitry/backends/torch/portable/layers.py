"""What a layer does between its matrix products."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logitry.backends.torch.batch import Batch
from logitry.backends.torch.memory import Memory, bucket, power_of_two, repeat_last
from logitry.backends.torch.queries import Inputs, Queries, tile_sizes
from logitry.models.architecture import Architecture

_TILE = 128  # queries
_MOST_GATHERED = 1 << 26  # elements of keys, or of a mask, in one call of attention


def add_and_norm(
    stream: Tensor, update: Tensor | None, weight: Tensor, bias: Tensor | None, shape: Architecture
) -> tuple[Tensor, Tensor]:
    stream = stream if update is None else stream + update
    if shape.norm == "layer":
        return stream, functional.layer_norm(stream, weight.shape, weight, bias, shape.norm_epsilon)
    return stream, functional.rms_norm(stream, weight.shape, weight, shape.norm_epsilon)


def activate(x: Tensor, shape: Architecture) -> Tensor:
    if shape.mlp == "gelu":
        return functional.gelu(x, approximate="tanh")
    gate, up = x.chunk(2, 1)
    return functional.silu(gate) * up


def rotate_and_store(
    qkv: Tensor, qk_norm: Tensor | None, rotations: Tensor | None, inputs: Inputs, cache: Tensor, shape: Architecture
) -> Tensor:
    """Store the keys and values, and return the queries [queries, heads, head_width]."""
    turned, values = qkv.view(len(qkv), -1, shape.head_width).split(shape.heads + shape.kv_heads, 1)
    if qk_norm is not None:
        turned = functional.rms_norm(turned, [shape.head_width], eps=shape.norm_epsilon) * qk_norm
    if rotations is not None:
        cos, sin = rotations.index_select(0, inputs.positions).chunk(2, 1)
        low, high = turned.chunk(2, 2)
        turned = torch.cat([low * cos - high * sin, high * cos + low * sin], 2).to(qkv.dtype)
    cache[0].index_copy_(0, inputs.slots, turned[:, shape.heads :])
    cache[1].index_copy_(0, inputs.slots, values)
    return turned[:, : shape.heads]


class Attention:
    """A tile is some queries of one row. Tiles of like size and context go together, so that padding stays small."""

    def __init__(self, batch: Batch, queries: Queries, memory: Memory, shape: Architecture) -> None:
        self._batch, self._rows, self._shape = batch, queries.rows, shape
        sizes = tile_sizes(queries.host_rows, _TILE)
        starts = np.flatnonzero(sizes)
        sizes, lengths = sizes[starts], np.maximum.reduceat(queries.most_keys, starts).clip(32)
        kinds = 2 ** np.ceil(np.log2([sizes, lengths])).astype(int).T
        self._calls: list[tuple[Tensor, int]] = []  # the queries [tiles, size], and how many keys
        for kind in np.unique(kinds, axis=0):
            tiles = np.flatnonzero((kinds == kind).all(1))
            size, length = int(kind[0]), bucket(int(lengths[tiles].max()))
            most = power_of_two(_MOST_GATHERED // (length * max(shape.kv_heads * shape.head_width, size * shape.heads)))
            for part in map(repeat_last, np.split(tiles, range(most, len(tiles), most))):
                members = starts[part, None] + np.minimum(np.arange(size), sizes[part, None] - 1)
                self._calls.append((memory.upload(members), length))

    def at(self, positions: Tensor) -> Callable[[Tensor, Tensor, int], Tensor]:
        """The attention of one step's layers."""
        shape, group = self._shape, self._shape.heads // self._shape.kv_heads
        calls = []
        for members, length in self._calls:
            keys, own = torch.arange(length, device=positions.device), positions[members]
            # A key that is masked must still be finite, so those past the end repeat the last.
            places = self._batch.places(self._rows[members[:, :1]], keys.minimum(own.amax(1, keepdim=True)))
            # The heads that share a key count as more queries: [tiles, 1, size * group, 1].
            own = own[:, None, :, None, None].expand(-1, -1, -1, group, -1).flatten(2, 3)
            calls.append((members.flatten(), self._batch.slots[places].flatten(), keys, own))

        def attend(queries: Tensor, cache: Tensor, window: int) -> Tensor:
            outputs = queries.new_empty(queries.shape)
            for members, slots, keys, own in calls:
                tiles, heads = len(own), (shape.kv_heads, group, shape.head_width)
                q = queries.index_select(0, members).view(tiles, -1, *heads).transpose(1, 2).flatten(2, 3)
                k, v = (part.index_select(0, slots).unflatten(0, (tiles, -1)).transpose(1, 2) for part in cache)
                visible = (keys <= own) & (keys > own - window) if window else keys <= own
                attended = functional.scaled_dot_product_attention(q, k, v, visible).unflatten(2, (-1, group))
                outputs.index_copy_(0, members, attended.transpose(1, 2).reshape(-1, *outputs.shape[1:]))
            return outputs.flatten(1)

        return attend
