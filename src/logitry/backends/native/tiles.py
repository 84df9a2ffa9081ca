"""The register tiles that every matrix product is made of, as LLVM IR.

    tile(a, a_stride, b, depth, c, c_stride, accumulate, ahead, ahead_bytes)

computes c[rows, STRIP] (+)= a[rows, depth] @ b[depth, STRIP], with strides in bytes, and meanwhile prefetches the
`ahead_bytes` at `ahead`. Every output sums over the depth in order, so its bits do not depend on the other rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from logitry.backends.native.llvm import BFLOAT, F32, I8, I16, I32, I64, Emitter, vector
from logitry.backends.native.records import BFLOAT16, FLOAT32, INT8, INT8_INPUT_BYTES, STRIP, TILE_ROWS
from logitry.backends.native.target import Target

_ADDRESS = I8.as_pointer()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_ADDRESS, I64, _ADDRESS, I64, _ADDRESS, I64, I64, _ADDRESS, I64])
_ROW_BYTES = 4 * STRIP


def tile_module(target: Target) -> ir.Module:
    module = ir.Module("tiles")
    module.triple = target.triple
    for precision in (FLOAT32, BFLOAT16, INT8):
        for streaming in (False, True):
            for rows in range(1, TILE_ROWS + 1):
                function = ir.Function(module, _SIGNATURE, f"tile_{precision}_{int(streaming)}_{rows}")
                _Tile(function, target, precision, streaming, rows).emit()
    return module


class _Tile(Emitter):
    """A streaming tile can prefetch as many bytes as it reads. The others fetch one line a step at most."""

    def __init__(self, function: ir.Function, target: Target, precision: int, streaming: bool, rows: int) -> None:
        super().__init__(ir.IRBuilder(function.append_basic_block()), target)
        self.a, self.a_stride, self.weights, self.depth, self.c, self.c_stride, *rest = function.args
        self.accumulate, self.ahead, self.ahead_bytes = rest
        self.precision, self.rows = precision, rows
        self.widens = precision == BFLOAT16 and not target.multiplies_bfloat16
        self.lanes, accumulators = target.lanes, target.registers * 3 // 4
        if precision == INT8:
            accumulators = 12  # where there are 32 registers, that leaves room for the floats too
        if precision == INT8 and target.has("avx2") and not target.has_vnni:
            self.lanes, accumulators = 8, 8  # these instructions are 256 bits wide, and need spare registers
        self.vectors = min(STRIP // self.lanes, 1 << (accumulators // rows).bit_length() - 1)
        self.floats, self.words = vector(F32, self.lanes), vector(I32, self.lanes)
        self.pass_bytes = self.vectors * self.lanes * (2 if self.widens else 4)
        self.prefetches = max(self.pass_bytes // 64, 1) if streaming else 1

    def emit(self) -> None:
        """With few registers, a tile takes several passes to cover the strip's columns."""
        b = self.b
        passes = STRIP // (self.vectors * self.lanes)
        inputs_per_step = 4 if self.precision == INT8 else 2 if self.precision == BFLOAT16 and not self.widens else 1
        steps = b.udiv(self.depth, I64(inputs_per_step))
        fetches = b.mul(steps, I64(passes * self.prefetches))
        self.fetch_step = b.udiv(b.add(self.ahead_bytes, b.sub(fetches, I64(1))), fetches)

        def one_pass(index: Any, state: list[Any]) -> list[Any]:
            weights = self.offset(self.weights, b.mul(index, I64(self.pass_bytes)))
            first = self.offset(self.c, b.mul(index, I64(4 * self.vectors * self.lanes)))
            rows = [self.offset(first, b.mul(self.c_stride, I64(row))) for row in range(self.rows)]
            cells = [self.offset(row, I64(4 * self.lanes * v)) for row in rows for v in range(self.vectors)]
            if self.precision == INT8:
                ahead, *sums = self._scaled_groups(weights, state[0], self._initial(cells))
            else:
                ahead, *sums = self._products(self.a, weights, steps, state[0], self._initial(cells))
            for total, cell in zip(sums, cells, strict=True):
                self.store(total, cell)
            return [ahead]

        self._loop(I64(passes), [self.ahead], one_pass)
        b.ret_void()

    def _initial(self, cells: list[Any]) -> list[Any]:
        b, before = self.b, self.b.block
        with b.if_then(b.icmp_signed("!=", self.accumulate, I64(0))):
            loaded, loading = [self.load(self.floats, cell) for cell in cells], b.block
        values = [b.phi(self.floats) for _ in cells]
        for value, stored in zip(values, loaded, strict=True):
            value.add_incoming(self.floats(None), before)
            value.add_incoming(stored, loading)
        return values

    def _scaled_groups(self, weights: Any, ahead: Any, initial: list[Any]) -> list[Any]:
        """Each group of STRIP inputs is summed exactly, then scaled into the floats."""
        b = self.b

        def one_group(index: Any, state: list[Any]) -> list[Any]:
            inputs = self.offset(self.a, b.mul(index, I64(INT8_INPUT_BYTES)))
            tails = [self.offset(inputs, b.add(b.mul(self.a_stride, I64(r)), I64(STRIP))) for r in range(self.rows)]

            def from_tails(kind: ir.Type, offset: int) -> list[Any]:
                rows = [self.splat(self.load(kind, self.offset(tail, I64(offset))), self.lanes) for tail in tails]
                return [row for row in rows for _ in range(self.vectors)]

            group = self.offset(weights, b.mul(index, I64(STRIP * STRIP)))
            ahead, *exact = self._products(inputs, group, I64(STRIP // 4), state[0], from_tails(I32, 4))
            terms = zip(exact, from_tails(F32, 0), state[1:], strict=True)
            return [ahead, *(self.fma(b.sitofp(part, self.floats), scale, total) for part, scale, total in terms)]

        return self._loop(b.udiv(self.depth, I64(STRIP)), [ahead, *initial], one_group)

    def _products(self, inputs: Any, weights: Any, steps: Any, ahead: Any, initial: list[Any]) -> list[Any]:
        """The inner loop. Each step takes one 32-bit word from each row of inputs."""
        b = self.b
        rows = [self.offset(inputs, b.mul(self.a_stride, I64(row))) for row in range(self.rows)]

        def step(index: Any, state: list[Any]) -> list[Any]:
            ahead, *sums = state
            for _ in range(self.prefetches):
                self.prefetch(ahead)
                ahead = self.offset(ahead, self.fetch_step)
            columns = self._columns(self.offset(weights, b.mul(index, I64(_ROW_BYTES // (1 + self.widens)))))
            for number, row in enumerate(rows):
                word = self.splat(self.load(I32, self.offset(row, b.mul(index, I64(4)))), self.lanes)
                for v, column in enumerate(columns, number * self.vectors):
                    sums[v] = self._multiply_add(sums[v], column, word)
            return [ahead, *sums]

        return self._loop(steps, [ahead, *initial], step)

    def _columns(self, address: Any) -> list[Any]:
        count = self.vectors // 2 if self.widens else self.vectors
        loaded = [self.load(self.words, self.offset(address, I64(4 * self.lanes * v))) for v in range(count)]
        return [half for words in loaded for half in self.bfloat16_halves(words)] if self.widens else loaded

    def _multiply_add(self, total: Any, weights: Any, inputs: Any) -> Any:
        b = self.b
        if self.precision == INT8:
            return self._integer_dot(total, weights, inputs)
        if self.precision == FLOAT32 or self.widens:
            return self.fma(b.bitcast(weights, self.floats), b.bitcast(inputs, self.floats), total)
        pairs = [b.bitcast(words, vector(BFLOAT, 32)) for words in (weights, inputs)]
        return self.call("llvm.x86.avx512bf16.dpbf16ps.512", self.floats, total, *pairs)

    def _integer_dot(self, total: Any, weights: Any, inputs: Any) -> Any:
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

    def _loop(self, count: Any, initial: list[Any], body: Callable[[Any, list[Any]], list[Any]]) -> list[Any]:
        """`state = body(index, state)` for `count` times, which is at least once."""
        b = self.b
        before, start = b.block, b.append_basic_block()
        b.branch(start)
        b.position_at_end(start)
        index, *state = phis = [b.phi(value.type) for value in [I64(0), *initial]]
        results = body(index, state)
        following = b.add(index, I64(1))
        for phi, first, later in zip(phis, [I64(0), *initial], [following, *results], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, b.block)
        end = b.append_basic_block()
        b.cbranch(b.icmp_signed("<", following, count), start, end)
        b.position_at_end(end)
        return results
