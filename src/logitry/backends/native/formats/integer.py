"""What the integer formats share: their layout, and one tile that unpacks it in registers.

A weight is `scale * (level - zero) + minimum`, with one scale and minimum for each block of inputs. A block's levels
are summed against 8-bit inputs exactly, and the floats are applied in one order. So nothing is rounded on the way
from the file, and a row's bits depend neither on its company nor on the instructions that summed it.

A panel is a series of groups of squares. A group starts with its fields, each [items, outputs], from which a format
makes scales and minimums. Then come its blocks' levels, as 32-bit words [words, outputs], whose bytes stand for the
four inputs of a step. A step's levels take the low bits of a word, or the bits that those words leave over.
"""

import functools
import itertools
import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from logitry.backends.native.compiler.llvm import F32, I8, I32, I64, Emitter, filled, vector
from logitry.backends.native.compiler.target import Target
from logitry.backends.native.constants import (
    CACHE_LINE,
    ENCODED_BYTES,
    FLOAT_SUMS_AT,
    NEGATED_SUMS_AT,
    PANEL,
    SCALE_AT,
)
from logitry.backends.native.formats.byte_dots import add_products, sum_registers
from logitry.backends.native.formats.format import WeightFormat
from logitry.backends.native.formats.tiles import Tile

EACH_BYTE = 0x01010101
Fields = dict[str, np.ndarray]  # each [groups, items, outputs], with the items shared evenly by the blocks


class _Field(NamedTuple):
    start: int
    dtype: np.dtype
    items: int


class _Piece(NamedTuple):
    """Some bits of a step's levels, and where each byte of a word keeps them."""

    word: int
    stored_bit: int
    level_bit: int
    mask: int  # from bit 0


def _pieces(bits: int, steps: int) -> list[list[_Piece]]:
    """For each step of a block."""
    pieces, spare = [], []
    for word in range(steps * bits // 8):
        pieces.append([_Piece(word, 0, 0, ((1 << bits) - 1) * EACH_BYTE)])
        spare += [(word, bit) for bit in range(bits, 8)]
        if len(spare) >= bits:
            pieces.append([])
            for _, same_word in itertools.groupby(enumerate(spare[:bits]), lambda entry: entry[1][0]):
                (level_bit, place), *more = same_word
                pieces[-1].append(_Piece(*place, level_bit, ((2 << len(more)) - 1) * EACH_BYTE))
            del spare[:bits]
    return pieces


class IntegerFormat(WeightFormat):
    bits: int  # of a level. With 8, it is signed
    zero = 0  # a power of two, or 0
    table: tuple[int, ...] = ()  # the signed value that each level of 4 bits stands for
    block = 32  # inputs

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.pieces = _pieces(self.bits, self.block // 4)
        self.block_words = self.block * self.bits // 32
        self.largest: int | None = (1 << self.bits) - 1  # of the bytes that are multiplied; None if they are signed
        if self.table or self.bits == 8:
            reach = max(map(abs, self.table), default=127)
            self.zero = 1 << reach.bit_length()
            self.largest = self.zero + reach
            if self.largest > 127 and not target.has_vnni:  # which alone takes them unsigned
                self.zero, self.largest = 0, None

    @abstractmethod
    def example_fields(self) -> Fields: ...

    def scale(self, block: "WeightBlock") -> Any:
        return None

    def minimum(self, block: "WeightBlock") -> Any:
        """Only for blocks of 32."""
        return None

    @functools.cached_property
    def layout(self) -> tuple[dict[str, _Field], int]:
        """A group's fields, and where its levels start."""
        fields, start = {}, 0
        for name, array in self.example_fields().items():
            fields[name] = _Field(start, array.dtype, array.shape[1])
            start += array[0].nbytes
        return fields, start

    @functools.cached_property
    def square_bytes(self) -> int:  # type: ignore[override]
        return self.layout[1] // self.group_squares + self.bits * PANEL * PANEL // 8

    def arrange(self, fields: Fields, levels: np.ndarray) -> np.ndarray:
        """From levels as words [groups, steps, outputs], to bytes [groups, bytes]."""
        groups, (_, start) = len(levels), self.layout
        packed = np.empty((groups, self.group_squares * self.square_bytes), np.uint8)
        if fields:
            np.concatenate(
                [array.view(np.uint8).reshape(groups, -1) for array in fields.values()], 1, packed[:, :start]
            )
        words = packed[:, start:].view(np.uint32).reshape(groups, -1, self.block_words, PANEL)
        levels = levels.reshape(groups, -1, len(self.pieces), PANEL)
        if self.bits == 8:
            np.bitwise_xor(levels, np.uint32(self.zero * EACH_BYTE), out=words)
            return packed
        for step, pieces in enumerate(self.pieces):
            for word, stored_bit, level_bit, mask in pieces:
                if stored_bit:
                    words[:, :, word] |= (levels[:, :, step] >> level_bit & mask) << stored_bit
                else:
                    words[:, :, word] = levels[:, :, step]
        return packed

    def tile(self, function: ir.Function, streaming: bool, rows: int) -> Tile:
        return _IntegerTile(self, function, streaming, rows)

    def read(self, e: Emitter, panel: Any, square: Any, output: Any) -> list[Any]:
        b, floats, weights, count = e.b, vector(F32, 4), [], PANEL // self.block
        for number in range(count):
            block = WeightBlock(e, self, panel, b.add(b.mul(square, I64(count)), I64(number)), output, 1)
            operands = (b.fmul, self.scale(block)), (b.fadd, self.minimum(block))
            for step in range(len(self.pieces)):
                levels = b.bitcast(block.levels(step), vector(I8, 4))
                values = b.fsub((b.uitofp if self.largest else b.sitofp)(levels, floats), filled(floats, self.zero))
                for apply, operand in operands:
                    values = values if operand is None else apply(values, e.shuffle(operand, operand, [0] * 4))
                weights.append(values)
        return weights


class WeightBlock:
    """Emits the loads of a panel's block, for `lanes` consecutive outputs."""

    def __init__(self, e: Emitter, kind: IntegerFormat, panel: Any, index: Any, output: Any, lanes: int) -> None:
        self.e, self.b, self.kind, self._output = e, e.b, kind, output
        self.words, self.floats = vector(I32, lanes), vector(F32, lanes)
        self._group_blocks = kind.group_squares * PANEL // kind.block
        self._number = e.b.urem(index, I64(self._group_blocks))  # in its group
        group = e.b.udiv(index, I64(self._group_blocks))
        self._group = e.offset(panel, e.b.mul(group, I64(kind.group_squares * kind.square_bytes)))
        self._levels = self._address(kind.layout[1], 4, e.b.mul(self._number, I64(kind.block_words)))

    def integer(self, name: str) -> Any:
        is_signed = self.kind.layout[0][name].dtype.kind == "i"
        return (self.b.sext if is_signed else self.b.zext)(self._field(name), self.words)

    def half(self, name: str) -> Any:
        return self.e.widen_float16(self._field(name))

    def multiple(self, half: str, integer: str) -> Any:
        return self.b.fmul(self.half(half), self.b.sitofp(self.integer(integer), self.floats))

    def moved(self, words: Any, from_bit: int, to_bit: int, mask: int) -> Any:
        shift = self.b.lshr if from_bit > to_bit else self.b.shl
        return self.b.and_(shift(words, filled(self.words, abs(from_bit - to_bit))), filled(self.words, mask << to_bit))

    def levels(self, step: int) -> Any:
        """As the bytes to multiply."""
        parts = [
            self.moved(self.e.load(self.words, self.e.offset(self._levels, I64(4 * PANEL * word))), *place)
            for word, *place in self.kind.pieces[step]
        ]
        levels = functools.reduce(self.b.or_, parts)
        return self._looked_up(levels) if self.kind.table else levels

    def _looked_up(self, levels: Any) -> Any:
        e, b, size = self.e, self.b, 4 * self.words.count
        indices, values = b.bitcast(levels, vector(I8, size)), [value + self.kind.zero for value in self.kind.table]
        shuffles = {64: ("avx512bw", "x86.avx512.pshuf.b.512"), 32: ("avx2", "x86.avx2.pshuf.b")}
        shuffles[16] = ("neon", "aarch64.neon.tbl1.v16i8") if e.target.is_arm else ("ssse3", "x86.ssse3.pshuf.b.128")
        if size in shuffles and e.target.has(shuffles[size][0]):
            found = e.call(f"llvm.{shuffles[size][1]}", indices.type, indices.type(values * (size // 16)), indices)
        else:
            found = indices
            for lane in map(I32, range(size)):
                value = b.extract_element(vector(I8, 16)(values), b.extract_element(indices, lane))
                found = b.insert_element(found, value, lane)
        return b.bitcast(found, self.words)

    def _field(self, name: str) -> Any:
        start, dtype, items = self.kind.layout[0][name]
        address = self._address(start, dtype.itemsize, self.b.udiv(self._number, I64(self._group_blocks // items)))
        return self.e.load(vector(ir.IntType(8 * dtype.itemsize), self.words.count), address)

    def _address(self, start: int, size: int, item: Any) -> Any:
        place = self.b.add(self.b.mul(item, I64(PANEL)), self._output)
        return self.e.offset(self.e.offset(self._group, self.b.mul(place, I64(size))), I64(start))


class _IntegerTile(Tile):
    """A turn is one square, which it adds to c. That leaves the registers to the square's own sums."""

    inputs_per_turn = PANEL

    def __init__(self, kind: IntegerFormat, function: ir.Function, streaming: bool, rows: int) -> None:
        self.kind = kind
        super().__init__(function, kind.target, streaming, rows)
        self.blocks = PANEL // kind.block
        lines = kind.square_bytes / (self.passes * CACHE_LINE * (self.streams if streaming else 4))
        self.prefetches = self.blocks * math.ceil(lines / self.blocks)

    def registers(self) -> tuple[int, int]:
        return sum_registers(self.target, self.kind.largest is None, self.kind.block < PANEL)

    def one_pass(self, first_output: Any, turns: Any, cells: list[Any]) -> None:
        b, kind = self.b, self.kind
        outputs = [b.add(first_output, I64(v * self.lanes)) for v in range(self.vectors)]
        with b.if_then(b.icmp_signed("==", self.accumulate, I64(0))):
            for cell in cells:
                self.store(self.floats(None), cell)

        def add_square(square: Any, _: list[Any]) -> list[Any]:
            inputs = self.offset(self.a, b.mul(square, I64(ENCODED_BYTES[kind.input_encoding])))

            def add_block(number: Any, sums: list[Any]) -> list[Any]:
                index = b.add(b.mul(square, I64(self.blocks)), number)
                blocks = [WeightBlock(self, kind, self.weights, index, output, self.lanes) for output in outputs]
                return self._add_block(sums, inputs, number, blocks)

            sums: list[Any] = [None] * len(cells)
            for number in range(self.blocks):
                sums = add_block(I64(number), sums)
            for cell, part, scale in zip(cells, sums, self._from_rows(inputs, F32, SCALE_AT), strict=True):
                self.store(self.fma(part, scale, self.load(self.floats, cell)), cell)
            return []

        self.walk(turns, [], add_square)

    def _add_block(self, sums: list[Any], inputs: Any, number: Any, blocks: list[WeightBlock]) -> list[Any]:
        b, kind, steps = self.b, self.kind, len(self.kind.pieces)
        rows = self.rows_at(self.offset(inputs, b.mul(number, I64(kind.block))), self.a_stride)
        block_sums = self.offset(inputs, b.mul(number, I64(4)))

        def columns(step: int) -> list[Any]:
            self.prefetch_share(step, self.blocks * steps)
            return [block.levels(step) for block in blocks]

        # After a short block's sums, there would be a wait for its scales.
        scales = self.pinned(list(map(kind.scale, blocks))) if kind.block == 16 else []
        exact = [self.words(None)] * len(sums)
        if kind.zero:
            negated = self._from_rows(block_sums, I32, NEGATED_SUMS_AT[kind.block])
            exact = [b.mul(each, filled(self.words, kind.zero)) for each in negated]
        exact = add_products(self, exact, rows, columns, range(steps), kind.largest)
        parts, scales = [b.sitofp(each, self.floats) for each in exact], scales or list(map(kind.scale, blocks))
        if scales[0] is None:
            return parts
        terms = zip(parts, scales * self.rows, sums, strict=True)
        sums = [b.fmul(part, scale) if total is None else self.fma(part, scale, total) for part, scale, total in terms]
        self.pinned(sums)
        minimums = list(map(kind.minimum, blocks))
        if minimums[0] is None:
            return sums
        terms = zip(minimums * self.rows, self._from_rows(block_sums, F32, FLOAT_SUMS_AT), sums, strict=True)
        return self.pinned([self.fma(*term) for term in terms])

    def _from_rows(self, first: Any, kind: ir.Type, place: int) -> list[Any]:
        """A word of each row, once for each of its sums."""
        rows = self.rows_at(self.offset(first, I64(place)), self.a_stride)
        words = [self.splat(self.load(kind, row), self.lanes) for row in rows]
        return [word for word in words for _ in range(self.vectors)]
