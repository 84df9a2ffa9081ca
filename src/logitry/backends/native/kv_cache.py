"""The KV cache: pages of slots, in which each attention that has keys has a store of its own."""

import numpy as np

from logitry.backends.native.constants import ENCODED_BYTES, PAGE_SLOTS, PANEL, padded
from logitry.backends.native.memory import allocate
from logitry.models.spec import Attention, Stack


def key_bytes(op: Attention, encoding: int) -> int:
    return padded(op.head_width) // PANEL * ENCODED_BYTES[encoding]


def store_bytes(stack: Stack, encoding: int) -> dict[int, int]:
    """What a slot takes in each store."""
    return {op.store: 2 * op.kv_heads * key_bytes(op, encoding) for op in stack.attentions if op.key}


class KvCache:
    def __init__(self, stack: Stack, slots: int, encoding: int) -> None:
        sizes = store_bytes(stack, encoding)
        ends = np.cumsum(list(sizes.values())) * PAGE_SLOTS
        self.page_bytes = int(ends[-1])
        pages = allocate((-(-slots // PAGE_SLOTS), self.page_bytes), np.uint8)
        self.stores = dict(zip(sizes, np.split(pages[0], ends[:-1]), strict=True))  # their parts of the first page
        self.last_store = list(sizes)[-1]
