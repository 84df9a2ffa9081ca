"""N-gram embeddings, gated by each stream."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu

from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.blocks.streams import StreamNorm
from logitry.backends.torch.model.loader import Loader
from logitry.models import spec


class NgramInputOp:
    def __init__(self, op: spec.NgramInput, loader: Loader) -> None:
        self._op, self._project = op, loader.matrix(op.key, op.value)
        self._key_norm, self._query_norm = (StreamNorm(it, op.streams, loader) for it in (op.key_norm, op.query_norm))
        weights = loader.floats(op.weight).view(-1, op.taps).T * loader.norm(op.value_norm).factors
        self._weights = weights.reshape(op.taps, op.streams, -1)

    def __call__(self, x: Tensor, stream: Stream) -> Tensor:
        op, step, width = self._op, stream.step, self._op.value.outputs
        keys, value = self._project(step.ngrams[op.store].to(x.dtype)).split([op.key.outputs, width], 1)
        agreement = (self._key_norm(keys).float() * self._query_norm(x)).sum(2) / math.sqrt(width)
        gates = (agreement.abs().clamp(min=1e-6).sqrt() * agreement.sign()).sigmoid()
        squares = gates.square() * value.float().square().mean(1, keepdim=True)
        kept = torch.cat([value, (gates * (squares + op.value_norm.epsilon).rsqrt()).to(x.dtype)], 1)
        store, places = step.stores[op.store]
        cache = store.keys[:, 0].index_copy_(0, places, kept)
        slots = step.earlier.recent_slots((op.taps - 1) * op.dilation + 1)[:, :: op.dilation]
        values, factors = cache[slots].where(slots[..., None] >= 0, 0).split([width, op.streams], 2)
        convolved = torch.einsum("qtw,qts,tsw->qsw", values.float(), factors.float(), self._weights)
        return (gates[..., None] * value[:, None] + silu(convolved)).flatten(1).to(x.dtype)
