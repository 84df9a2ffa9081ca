"""Attention over picked blocks. A step in which no query has blocks to drop takes the ordinary attention."""

import torch
from torch import Tensor

from logitry.backends.torch.model.blocks.attention import AttentionOp, RopeAngles
from logitry.backends.torch.model.forward_pass import ForwardPass
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.portable import layers
from logitry.backends.torch.model.portable.attention import mix
from logitry.models import spec

_MOST_GATHERED = 1 << 24  # elements of keys


class IndexedAttentionOp(AttentionOp):
    def __init__(self, op: spec.IndexedAttention, loader: Loader) -> None:
        super().__init__(op, loader)
        self._indexer = indexer = op.indexer
        self._index_query, self._index_key = loader.matrix(indexer.query), loader.matrix(indexer.key)
        self._query_norm, self._key_norm = loader.norm(indexer.query_norm), loader.norm(indexer.key_norm)
        assert op.rope
        self._angles = loader.once(RopeAngles, op.rope)

    def _attend(self, x: Tensor, queries: Tensor, step: ForwardPass) -> Tensor:
        indexer, op, earlier = self._indexer, self._op, step.earlier
        keys = self._store_keys(x, step)
        if earlier.context <= indexer.most_seen:
            return super()._attend(x, queries, step)
        normed = layers.norm(self._index_query(x).unflatten(1, (indexer.heads, -1)), self._query_norm)
        scorers, outputs = layers.rotate_and_store(normed, None, step.once(self._angles), None, x), []
        gathered = earlier.context // indexer.block * indexer.channels + indexer.most_seen * op.kv_heads * op.head_width
        at_once = max(_MOST_GATHERED // gathered, 1)
        for part in (slice(first, first + at_once) for first in range(0, len(x), at_once)):
            own, seen = step.inputs.positions[part, None], self._pick(scorers[part], keys, step, part)
            slots = earlier.slots(seen.minimum(own), part)  # a key that is masked must still be finite
            k, v = (each[slots].transpose(1, 2) for each in step.stores[op.store][0])
            q = queries[part].unflatten(1, (op.kv_heads, -1))
            outputs.append(mix(q, k, v, (seen <= own)[:, None, None], self._scoring, q.shape[2]).flatten(1, 2))
        return torch.cat(outputs)

    def _store_keys(self, x: Tensor, step: ForwardPass) -> Tensor:
        """Returns the store's."""
        (store, places), size, inputs = step.stores[self._indexer.store], self._indexer.block, step.inputs
        own = self._index_key(x)
        cache = store.keys[:, 0].index_copy_(0, places, own)
        means = cache[step.earlier.recent_slots(size)].float().mean(1, keepdim=True)
        rotation = self._angles(step.earlier.placed_back(size - 1))
        pooled = layers.rotate_and_store(layers.norm(means, self._key_norm), None, rotation, None, places)[:, 0]
        return cache.index_copy_(0, places, own.where((inputs.positions[:, None] + 1) % size > 0, pooled.to(x.dtype)))

    def _pick(self, scorers: Tensor, keys: Tensor, step: ForwardPass, part: slice) -> Tensor:
        """The positions of each query's blocks, and then of its unfinished one. Those past its own are padding."""
        size, earlier, own = self._indexer.block, step.earlier, step.inputs.positions[part, None]
        blocks, whole = torch.arange(earlier.context // size, device=own.device), (own + 1) // size
        pooled = keys[earlier.slots(((blocks + 1) * size - 1).minimum(own), part)]
        scores = (scorers.float() @ pooled.float().mT).relu().sum(1).masked_fill(blocks >= whole, -1)
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : self._indexer.picked]
        picked = torch.cat([best.where(best < whole, whole + 1), whole], 1)
        return (picked[..., None] * size + torch.arange(size, device=own.device)).flatten(1)
