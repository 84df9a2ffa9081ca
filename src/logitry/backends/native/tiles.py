"""The register tiles that every matmul is made of, as LLVM IR. Each weight format has a subclass.

    tile(a, a_stride, b, depth, c, c_stride, accumulate, ahead, ahead_bytes)

computes c[rows, PANEL] (+)= a[rows, depth] @ b[depth, PANEL], with strides in bytes, and meanwhile prefetches the
`ahead_bytes` at `ahead`. Every output sums over the depth in order, so its bits do not depend on the other rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from logitry.backends.native.constants import CACHE_LINE, PANEL
from logitry.backends.native.llvm import F32, I8, I32, I64, Emitter, vector
from logitry.backends.native.target import Target

_ADDRESS = I8.as_pointer()
SIGNATURE = ir.FunctionType(ir.VoidType(), [_ADDRESS, I64, _ADDRESS, I64, _ADDRESS, I64, I64, _ADDRESS, I64])


class Tile(Emitter, ABC):
    """A streaming tile can prefetch as many bytes as it reads. The others fetch one line a turn at most.

    A step takes one 32-bit word from each row of inputs, and a turn of the inner loop takes `steps_per_turn`.
    """

    inputs_per_step = 1
    output_bytes = 4  # of one output's weights in a step

    def __init__(self, function: ir.Function, target: Target, streaming: bool, rows: int) -> None:
        super().__init__(ir.IRBuilder(function.append_basic_block()), target)
        self.a, self.a_stride, self.weights, self.depth, self.c, self.c_stride, *rest = function.args
        self.accumulate, self.ahead, self.ahead_bytes = rest
        self.rows = rows
        self.lanes, accumulators = self.registers()
        self.vectors = min(PANEL // self.lanes, 1 << (accumulators // rows).bit_length() - 1)
        self.floats, self.words = vector(F32, self.lanes), vector(I32, self.lanes)
        self.pass_bytes = self.vectors * self.lanes * self.output_bytes
        self.prefetches = max(self.steps_per_turn * self.pass_bytes // CACHE_LINE, 1) if streaming else 1

    @property
    def steps_per_turn(self) -> int:
        """It must divide the steps of every depth that the tile is given."""
        return 1

    def registers(self) -> tuple[int, int]:
        """The lanes of one, and how many may hold sums."""
        return self.target.lanes, self.target.registers * 3 // 4

    def columns(self, address: Any) -> list[Any]:
        """One step's weights, a vector for each sum of a row."""
        return self.load_words(address, self.vectors)

    @abstractmethod
    def multiply_add(self, total: Any, weights: Any, inputs: Any) -> Any: ...

    def sum_over_depth(self, weights: Any, turns: Any, ahead: Any, initial: list[Any]) -> list[Any]:
        """The next address to prefetch, and the sums."""
        return self.inner_loop(self.a, weights, turns, ahead, initial)

    def emit(self) -> None:
        """With few registers, a tile takes several passes to cover the panel's columns."""
        b = self.b
        passes = PANEL // (self.vectors * self.lanes)
        turns = b.udiv(self.depth, I64(self.inputs_per_step * self.steps_per_turn))
        fetches = b.mul(turns, I64(passes * self.prefetches))
        self.fetch_step = b.udiv(b.add(self.ahead_bytes, b.sub(fetches, I64(1))), fetches)

        def one_pass(index: Any, state: list[Any]) -> list[Any]:
            weights = self.offset(self.weights, b.mul(index, I64(self.pass_bytes)))
            first = self.offset(self.c, b.mul(index, I64(4 * self.vectors * self.lanes)))
            rows = [self.offset(first, b.mul(self.c_stride, I64(row))) for row in range(self.rows)]
            cells = [self.offset(row, I64(4 * self.lanes * v)) for row in rows for v in range(self.vectors)]
            ahead, *sums = self.sum_over_depth(weights, turns, state[0], self._initial(cells))
            for total, cell in zip(sums, cells, strict=True):
                self.store(total, cell)
            return [ahead]

        self.loop(I64(passes), [self.ahead], one_pass)
        b.ret_void()

    def inner_loop(self, inputs: Any, weights: Any, turns: Any, ahead: Any, initial: list[Any]) -> list[Any]:
        b = self.b
        rows = [self.offset(inputs, b.mul(self.a_stride, I64(row))) for row in range(self.rows)]

        def step(index: Any, sums: list[Any]) -> None:
            columns = self.columns(self.offset(weights, b.mul(index, I64(PANEL * self.output_bytes))))
            for number, row in enumerate(rows):
                word = self.splat(self.load(I32, self.offset(row, b.mul(index, I64(4)))), self.lanes)
                for v, column in enumerate(columns, number * self.vectors):
                    sums[v] = self.multiply_add(sums[v], column, word)

        def turn(index: Any, state: list[Any]) -> list[Any]:
            (ahead, *sums), steps = state, self.steps_per_turn
            for number in range(steps):
                for _ in range(number * self.prefetches // steps, (number + 1) * self.prefetches // steps):
                    self.prefetch(ahead)
                    ahead = self.offset(ahead, self.fetch_step)
                step(b.add(b.mul(index, I64(steps)), I64(number)), sums)
            return [ahead, *sums]

        return self.loop(turns, [ahead, *initial], turn)

    def load_words(self, address: Any, count: int) -> list[Any]:
        return [self.load(self.words, self.offset(address, I64(4 * self.lanes * v))) for v in range(count)]

    def loop(self, count: Any, initial: list[Any], body: Callable[[Any, list[Any]], list[Any]]) -> list[Any]:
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

    def _initial(self, cells: list[Any]) -> list[Any]:
        b, before = self.b, self.b.block
        with b.if_then(b.icmp_signed("!=", self.accumulate, I64(0))):
            loaded, loading = [self.load(self.floats, cell) for cell in cells], b.block
        values = [b.phi(self.floats) for _ in cells]
        for value, stored in zip(values, loaded, strict=True):
            value.add_incoming(self.floats(None), before)
            value.add_incoming(stored, loading)
        return values
