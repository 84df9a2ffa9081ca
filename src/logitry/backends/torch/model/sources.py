"""The queries of a stack that reads sources: one source after another, with no padding."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model.operands import KvStore, Scoring
from logitry.backends.torch.model.queries import QueryInputs
from logitry.contract.arrays import ranges

_TOKENS_TOGETHER = 256  # short sources share a call of attention, under a mask


class SourceQueries:
    """It also plans their attention, in which each token sees those of its own source."""

    def __init__(self, batch: DeviceBatch, memory: Memory, rows: np.ndarray) -> None:
        lengths = batch.host.source_length[rows]
        places, positions = ranges(batch.host.prompt_start[rows] - lengths, lengths), ranges(0 * lengths, lengths)
        self._places, self._positions, self._owners = memory.upload(np.stack([places, positions, rows.repeat(lengths)]))
        cuts, ends = [0], lengths.cumsum().tolist()
        for end, following in itertools.pairwise(ends):
            if following - cuts[-1] > _TOKENS_TOGETHER:
                cuts.append(end)
        self._parts = [slice(*bounds) for bounds in itertools.pairwise([*cuts, ends[-1]])]

    def inputs(self, batch: DeviceBatch) -> QueryInputs:
        return QueryInputs(
            batch.tokens[self._places], self._positions, batch.slots[self._places], idle=self._places < 0
        )

    def at(self, positions: Tensor, slot_map: None) -> Callable[[Tensor, KvStore, Scoring], Tensor]:
        masks: dict[Tensor | None, list[Tensor]] = {}  # by the relative bias, which the layers share

        def mask(part: slice, scoring: Scoring, dtype: torch.dtype) -> Tensor:
            visible = self._owners[part] == self._owners[part, None]
            if scoring.relative_bias is None:
                return visible
            return scoring.bias_at(positions[part] - positions[part, None]).to(dtype).where(visible, -torch.inf)[None]

        def attend(queries: Tensor, store: KvStore, scoring: Scoring) -> Tensor:
            if scoring.relative_bias not in masks:
                masks[scoring.relative_bias] = [mask(part, scoring, queries.dtype) for part in self._parts]
            q, k, v = (each.transpose(0, 1)[None] for each in (queries, *store))
            outputs = [
                scaled_dot_product_attention(q[:, :, part], k[:, :, part], v[:, :, part], seen, scale=scoring.scale)
                for part, seen in zip(self._parts, masks[scoring.relative_bias], strict=True)
            ]
            return torch.cat(outputs, 2)[0].transpose(0, 1)

        return attend
