"""The KV cache: each layer's part of it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from logitry.backends.capacity import SlidingCapacity
from logitry.backends.protocol import SlotMap
from logitry.backends.torch.memory import Memory, repeat_last
from logitry.backends.torch.model.operands import HeadLayout, KvStore
from logitry.contract.errors import InvalidRequest
from logitry.models import spec


class KvStores:
    """One stack's. A lasting store has one slot more than the engine knows, for idle queries to write to."""

    def __init__(
        self,
        layouts: Mapping[int, HeadLayout],
        declared: Mapping[int, spec.Store],
        slots: int,
        sliding: SlidingCapacity | None,
        memory: Memory,
        dtype: torch.dtype,
    ) -> None:
        self._layouts, self._memory, self._dtype = layouts, memory, dtype
        self._kinds = {number: declared[number].kind for number in layouts}
        counts = {"full": slots + 1, "sliding": sliding.slots + 2 if sliding else 0}
        try:
            self.stores = self._allocate({it: counts[kind] for it, kind in self._kinds.items() if kind in counts})
        except RuntimeError:
            size = sum(counts.get(kind, 0) * declared[it].numbers for it, kind in self._kinds.items()) * dtype.itemsize
            message = f"kv_cache_tokens ({slots}) needs {size / 2**30:.1f} GiB, more than {memory.device} has"
            raise InvalidRequest(message, "kv_cache_tokens") from None
        self.slot_maps: dict[int, Tensor] = {}  # of the sliding stores, which share one
        if numbers := [number for number, kind in self._kinds.items() if kind == "sliding"]:
            self._slot_map = torch.from_numpy(np.zeros(slots + 1, np.int64)).to(memory.device)
            self._slot_map[slots] = counts["sliding"] - 1
            self.slot_maps = dict.fromkeys(numbers, self._slot_map)
            for part in (part for number in numbers for part in self.stores[number]):
                part[0] = 0

    def update(self, changed: SlotMap | None) -> None:
        if self.slot_maps and changed and len(changed.slots):
            self._slot_map.index_copy_(0, *self._memory.upload(np.stack(list(map(repeat_last, changed)))).long())

    def for_pass(self, slots: Tensor) -> dict[int, tuple[KvStore, Tensor]]:
        """Each store, and the places in it of the queries that have these slots."""
        stores, places = self.stores, {"full": slots}
        if self.slot_maps:
            places["sliding"] = self._slot_map[slots]
        if brief := [number for number, kind in self._kinds.items() if kind == "step"]:
            stores = stores | self._allocate(dict.fromkeys(brief, len(slots)))
            places["step"] = torch.arange(len(slots), device=slots.device)
        return {number: (stores[number], places[kind]) for number, kind in self._kinds.items()}

    def _allocate(self, counts: dict[int, int]) -> dict[int, KvStore]:
        layouts = [(count, self._layouts[number]) for number, count in counts.items()]
        shapes = [(count, it.kv_heads, width) for count, it in layouts for width in _stored_widths(it)]
        sizes = [count * heads * width for count, heads, width in shapes]
        flat = torch.empty(sum(sizes), dtype=self._dtype, device=self._memory.device).split(sizes)
        parts = [part.view(shape) for part, shape in zip(flat, shapes, strict=True)]
        return {
            number: KvStore(keys, keys[..., : layout.value_width] if layout.is_latent else values)
            for number, (_, layout), keys, values in zip(counts, layouts, parts[::2], parts[1::2], strict=True)
        }


def _stored_widths(layout: HeadLayout) -> tuple[int, int]:
    return layout.key_width, 0 if layout.is_latent else layout.value_width
