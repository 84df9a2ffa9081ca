"""An n-gram table, which may be larger than any device. It stays in its files, and the host reads a step's rows."""

import numpy as np

from logitry.models.files.quantised import GROUPED
from logitry.models.files.weights import FLOAT_TYPES, Weights, as_floats
from logitry.models.spec import NgramTable


class MappedTable:
    def __init__(self, table: NgramTable, weights: Weights) -> None:
        self.order, self.boundary, self._table = len(table.multipliers), table.boundary, table
        stored_type = weights.stored_type(table.shards[0])
        self._block_type = None if stored_type in (*FLOAT_TYPES, *GROUPED) else stored_type
        self._shards = list(map(weights.read_blocks if self._block_type else weights.read, table.shards))

    def embed(self, tokens: np.ndarray) -> np.ndarray:
        """From int64 [queries, order], each query's own token last, to float32 [queries, heads * head_width]."""
        shards, rows = np.divmod(self._rows(tokens[:, ::-1]), len(self._shards[0]))
        embeddings = np.empty((*rows.shape, self._table.head_width), np.float32)
        for shard in np.unique(shards):
            stored = self._shards[shard][rows[shards == shard]]
            embeddings[shards == shard] = as_floats(stored, self._block_type) if self._block_type else stored
        return embeddings.reshape(len(tokens), -1)

    def _rows(self, tokens: np.ndarray) -> np.ndarray:
        """[queries, heads], from each query's own token and those before it, the latest first."""
        table, sizes = self._table, np.array(self._table.sizes)
        is_cut = np.logical_or.accumulate(tokens[:, 1:] == table.boundary, 1)
        tokens = np.hstack([tokens[:, :1], np.where(is_cut, table.boundary, tokens[:, 1:])])
        hashes = np.bitwise_xor.accumulate(tokens * np.array(table.multipliers), 1)[:, 1:]
        return hashes.repeat(table.heads_per_order, 1) % sizes + (sizes.cumsum() - sizes)
