"""Q4_K: 4 bits above a minimum. Each 32's scale and minimum are 6-bit multiples of halves that 256 share."""

from typing import Any

import numpy as np

from logitry.backends.native.formats.gguf.blocks import BlockFormat, spread
from logitry.backends.native.formats.integer import Block, Fields
from logitry.backends.native.llvm import I32, I64


class Q4_K(BlockFormat):
    name, bits, group_squares = "Q4_K", 4, 4
    stored = np.dtype([("scale", "<f2"), ("minimum", "<f2"), ("multiples", "u1", 12), ("nibbles", "<u4", 32)])

    def split(self, stored: Fields) -> tuple[Fields, np.ndarray]:
        """Two blocks keep their four multiples in 24 bits."""
        first, second, shared = np.split(stored["multiples"].astype(np.uint32), 3, axis=1)
        scales = np.concatenate([first & 63, shared & 15 | first >> 6 << 4], axis=1)
        minimums = np.concatenate([second & 63, shared >> 4 | second >> 6 << 4], axis=1)
        both = scales | minimums << 6
        packed = both[:, ::2] | both[:, 1::2] << 12
        fields = {"scale": stored["scale"], "minimum": -stored["minimum"]}
        fields |= {"first": packed.astype(np.uint16), "second": (packed >> 16).astype(np.uint8)}
        return fields, spread(stored["nibbles"], 8)

    def scale(self, block: Block) -> Any:
        return block.multiple("scale", block.moved(_multiples(block), 0, 0, 63))

    def minimum(self, block: Block) -> Any:
        return block.multiple("minimum", block.moved(_multiples(block), 6, 0, 63))


def _multiples(block: Block) -> Any:
    b = block.b
    packed = b.or_(block.integer("first"), block.moved(block.integer("second"), 0, 16, 255))
    shift = b.mul(b.trunc(b.and_(block.number, I64(1)), I32), I32(12))
    return b.lshr(packed, block.e.splat(shift, block.words.count))
