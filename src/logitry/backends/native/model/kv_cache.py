"""A stack's KV: for each kind of cache, pages of slots, in which each attention and short convolution has a store."""

from typing import NamedTuple

import numpy as np

from logitry.backends.capacity import Capacity
from logitry.backends.native.constants import ENCODED_BYTES, PAGE_SLOTS, PANEL, padded
from logitry.backends.native.memory import allocate
from logitry.models.spec import Attention, CacheKind, ShortConvolution, Stack


def key_bytes(op: Attention, encoding: int) -> int:
    return padded(op.head_width) // PANEL * ENCODED_BYTES[encoding]


def convolution_bytes(op: ShortConvolution, encoding: int) -> int:
    return padded(op.channels) // PANEL * ENCODED_BYTES[encoding]


def store_bytes(stack: Stack, encoding: int) -> dict[int, int]:
    """What a slot takes in each store."""
    sizes = {op.store: 2 * op.kv_heads * key_bytes(op, encoding) for op in stack.attentions if op.key}
    return sizes | {op.store: convolution_bytes(op, encoding) for op in stack.convolutions}


class PagedStore(NamedTuple):
    """The fields by which a record finds it."""

    cache: np.ndarray  # its part of the first page
    page_bytes: int
    slot_map: np.ndarray | None


class KvCache:
    def __init__(self, stack: Stack, capacity: Capacity, max_length: int, encoding: int, step_tokens: int) -> None:
        stores, sizes = stack.stores(max_length), store_bytes(stack, encoding)
        counts = {"full": capacity.slots, "sliding": capacity.sliding.slots + 1 if capacity.sliding else 0}
        self.stores: dict[int, PagedStore] = {}
        self.slot_maps: dict[CacheKind, np.ndarray] = {}  # the engine fills that of sliding, and `gather` that of step
        for kind in {stores[number].kind for number in sizes}:
            numbers = [number for number in sizes if stores[number].kind == kind]
            ends = np.cumsum([sizes[number] for number in numbers]) * PAGE_SLOTS
            pages = allocate((-(-counts.get(kind, step_tokens) // PAGE_SLOTS), int(ends[-1])), np.uint8)
            if kind != "full":
                self.slot_maps[kind] = np.zeros(capacity.slots, np.int32)
            for number, part in zip(numbers, np.split(pages[0], ends[:-1]), strict=True):
                self.stores[number] = PagedStore(part, pages.shape[1], self.slot_maps.get(kind))
