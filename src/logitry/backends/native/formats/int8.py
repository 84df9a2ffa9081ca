"""int8, quantised while loading: a word is four inputs of one output, and each output has one scale.

Each PANEL inputs are multiplied by a Hadamard matrix, which spreads an outlier over them all, and then get a scale of
their own. The weights are multiplied by its inverse.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from logitry.backends.native.constants import ENCODED_BYTES, INT8, PANEL
from logitry.backends.native.formats.format import Format
from logitry.backends.native.llvm import F32, I8, I16, I32, I64, vector
from logitry.backends.native.tiles import Tile

_HADAMARD = 1 - 2 * (np.bitwise_count(np.arange(PANEL) & np.arange(PANEL)[:, None]) & 1).astype(np.float32)


class _Int8Tile(Tile):
    inputs_per_step = 4

    def registers(self) -> tuple[int, int]:
        if self.target.has("avx2") and not self.target.has_vnni:
            return 8, 8  # these instructions are 256 bits wide, and need spare registers
        return self.target.lanes, 12  # where there are 32 registers, that leaves room for the floats too

    def sum_over_depth(self, weights: Any, turns: Any, ahead: Any, initial: list[Any]) -> list[Any]:
        """Each square is summed exactly, then scaled into the floats."""
        b = self.b

        def one_square(index: Any, state: list[Any]) -> list[Any]:
            inputs = self.offset(self.a, b.mul(index, I64(ENCODED_BYTES[INT8])))
            tails = [self.offset(inputs, b.add(b.mul(self.a_stride, I64(r)), I64(PANEL))) for r in range(self.rows)]

            def from_tails(kind: ir.Type, offset: int) -> list[Any]:
                rows = [self.splat(self.load(kind, self.offset(tail, I64(offset))), self.lanes) for tail in tails]
                return [row for row in rows for _ in range(self.vectors)]

            square = self.offset(weights, b.mul(index, I64(PANEL * PANEL)))
            ahead, *exact = self.inner_loop(inputs, square, I64(PANEL // 4), state[0], from_tails(I32, 4))
            terms = zip(exact, from_tails(F32, 0), state[1:], strict=True)
            return [ahead, *(self.fma(b.sitofp(part, self.floats), scale, total) for part, scale, total in terms)]

        return self.loop(b.udiv(self.depth, I64(PANEL)), [ahead, *initial], one_square)

    def multiply_add(self, total: Any, weights: Any, inputs: Any) -> Any:
        """Add the dot product of each lane's four bytes."""
        b, target = self.b, self.target
        if target.has_vnni:
            return self.call(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", self.words, total, weights, inputs)
        weights, inputs = (b.bitcast(words, vector(I8, 4 * self.lanes)) for words in (weights, inputs))
        if target.has("dotprod"):
            return self.call("llvm.aarch64.neon.sdot.v4i32.v16i8", self.words, total, weights, inputs)
        if target.has("avx2"):  # one side must be unsigned, so the weights' signs move to the inputs
            sizes, signed = (self.call("llvm.x86.avx2.psign.b", weights.type, x, weights) for x in (weights, inputs))
            pairs = self.call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, 16), sizes, signed)
            return b.add(total, self.call("llvm.x86.avx2.pmadd.wd", self.words, pairs, pairs.type([1] * 16)))
        wide = vector(I32, 4 * self.lanes)
        products = b.mul(b.sext(weights, wide), b.sext(inputs, wide))
        for byte in range(4):
            total = b.add(total, self.shuffle(products, products, range(byte, wide.count, 4)))
        return total


class Int8(Format):
    name = "int8"
    dtype = np.float32
    square_bytes = PANEL * PANEL
    input_encoding = INT8
    tile = _Int8Tile
    is_quantised = True

    def pack(self, slab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rotated = slab @ (_HADAMARD / PANEL)
        scales = np.maximum(np.abs(rotated).max(axis=(2, 3), keepdims=True), 1e-30) / 127
        rotated /= scales
        levels = np.rint(rotated, out=rotated).astype(np.int8).view(np.uint8)
        if self.target.has_vnni:  # which takes them unsigned
            levels ^= 128
        return self.arrange(levels), scales.ravel()
