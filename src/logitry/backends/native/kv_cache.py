"""The KV cache: pages of slots, with a store for each attention that has keys and for each short convolution."""

import numpy as np

from logitry.backends.native.constants import ENCODED_BYTES, PAGE_SLOTS, PANEL, padded
from logitry.backends.native.memory import allocate
from logitry.models.spec import Attention, ShortConvolution, Stack


def key_bytes(op: Attention, encoding: int) -> int:
    return padded(op.head_width) // PANEL * ENCODED_BYTES[encoding]


def convolution_bytes(op: ShortConvolution, encoding: int) -> int:
    return padded(op.channels) // PANEL * ENCODED_BYTES[encoding]


def store_bytes(stack: Stack, encoding: int) -> dict[int, int]:
    """What a slot takes in each store."""
    sizes = {op.store: 2 * op.kv_heads * key_bytes(op, encoding) for op in stack.attentions if op.key}
    return sizes | {op.store: convolution_bytes(op, encoding) for op in stack.convolutions}


class KvCache:
    def __init__(self, stack: Stack, slots: int, encoding: int) -> None:
        sizes = store_bytes(stack, encoding)
        ends = np.cumsum(list(sizes.values())) * PAGE_SLOTS
        self.page_bytes = int(ends[-1])
        pages = allocate((-(-slots // PAGE_SLOTS), self.page_bytes), np.uint8)
        self.stores = dict(zip(sizes, np.split(pages[0], ends[:-1]), strict=True))  # their parts of the first page
        self.last_store = max([*sizes, *(op.store for op in stack.deltas)])  # they are numbered in the blocks' order
