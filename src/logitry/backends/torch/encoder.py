"""The encoder: sources one after another, with no padding, into the decoder's KV cache."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from logitry.backends.protocol import Sources
from logitry.backends.torch.blocks.attention import head_layout
from logitry.backends.torch.forward_pass import ForwardPass
from logitry.backends.torch.loader import Loader
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.operands import Scoring, Store
from logitry.backends.torch.queries import Inputs
from logitry.backends.torch.stack import Stack
from logitry.models import spec

_TOKENS_TOGETHER = 256  # short sources share a call of attention, under a mask


class Encoder:
    def __init__(self, encoder: spec.Encoder, embedding: Tensor, loader: Loader) -> None:
        self._stack, self._dtype = Stack(encoder.stack, embedding, loader), loader.dtype
        [self._layout] = set(map(head_layout, encoder.stack.attentions))
        self._memories = {memory.store: loader.matrix(memory.key, memory.value) for memory in encoder.memories}

    def __call__(self, sources: Sources, stores: dict[int, Store], memory: Memory) -> None:
        rows, lengths = np.arange(len(sources.tokens)), sources.lengths
        starts = (lengths.cumsum() - lengths).repeat(lengths)
        tokens, positions, own_slots, slots, owners = memory.upload(
            np.stack([sources.tokens, rows - starts, rows, sources.slots, starts])
        )
        shape = len(rows), self._layout.kv_heads, self._layout.key_width
        own = Store(*torch.empty(2, *shape, dtype=self._dtype, device=memory.device))
        inputs = Inputs(tokens, positions, own_slots, idle=tokens < 0)
        outputs = self._stack(ForwardPass(inputs, {0: own}, {self._layout: _PackedAttention(lengths, owners)}))
        for store, project in self._memories.items():
            for part, new in zip(stores[store], project(outputs).chunk(2, 1), strict=True):
                part.index_copy_(0, slots, new.unflatten(1, part.shape[1:]))


class _PackedAttention:
    """Each token sees the tokens that have the same owner."""

    def __init__(self, lengths: np.ndarray, owners: Tensor) -> None:
        cuts, ends = [0], lengths.cumsum().tolist()
        for end, following in itertools.pairwise(ends):
            if following - cuts[-1] > _TOKENS_TOGETHER:
                cuts.append(end)
        self._parts = [slice(*bounds) for bounds in itertools.pairwise([*cuts, ends[-1]])]
        self._owners = owners

    def at(self, positions: Tensor) -> Callable[[Tensor, Store, Scoring], Tensor]:
        masks: dict[Tensor | None, list[Tensor]] = {}  # by the relative bias, which the layers share

        def mask(part: slice, scoring: Scoring, dtype: torch.dtype) -> Tensor:
            visible = self._owners[part] == self._owners[part, None]
            if scoring.relative_bias is None:
                return visible
            return scoring.bias_at(positions[part] - positions[part, None]).to(dtype).where(visible, -torch.inf)[None]

        def attend(queries: Tensor, store: Store, scoring: Scoring) -> Tensor:
            if scoring.relative_bias not in masks:
                masks[scoring.relative_bias] = [mask(part, scoring, queries.dtype) for part in self._parts]
            q, k, v = (each.transpose(0, 1)[None] for each in (queries, *store))
            outputs = [
                scaled_dot_product_attention(q[:, :, part], k[:, :, part], v[:, :, part], seen, scale=scoring.scale)
                for part, seen in zip(self._parts, masks[scoring.relative_bias], strict=True)
            ]
            return torch.cat(outputs, 2)[0].transpose(0, 1)

        return attend
