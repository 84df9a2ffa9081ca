"""Short spellings of the LLVM IR that the tiles and the vector primitives share."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir

from logitry.backends.native.compiler.target import Target


class _BFloatType(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, BFLOAT = ir.FloatType(), _BFloatType()
vector = ir.VectorType
Body = Callable[[Any, list[Any]], list[Any]]


def filled(kind: ir.VectorType, value: float) -> Any:
    return kind([value] * kind.count)


class Emitter:
    def __init__(self, builder: ir.IRBuilder, target: Target) -> None:
        self.b = builder
        self.target = target

    def call(self, name: str, result: ir.Type, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.b.call(self.b.module.globals.get(name) or ir.Function(self.b.module, signature, name), arguments)

    def offset(self, address: Any, size: Any) -> Any:
        return self.b.gep(self.b.bitcast(address, I8.as_pointer()), [size])

    def load(self, kind: ir.Type, address: Any) -> Any:
        return self.b.load(self.b.bitcast(address, kind.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.b.store(value, self.b.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Any, to_write: bool = False) -> None:
        """Into the second-level cache, unless it is to write."""
        self.call(
            "llvm.prefetch.p0",
            ir.VoidType(),
            self.b.bitcast(address, I8.as_pointer()),
            I32(int(to_write)),
            I32(2 + to_write),
            I32(1),
        )

    def pinned(self, values: list[Any]) -> list[Any]:
        """Have these in registers by now, and load nothing later before now. LLVM's own order makes the sums spill."""
        register = "w" if self.target.is_arm else "v"
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        self.b.asm(signature, "", ",".join([*[register] * len(values), "~{memory}"]), values, side_effect=True)
        return values

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        lanes = list(lanes)
        return self.b.shuffle_vector(first, second, vector(I32, len(lanes))(lanes))

    def splat(self, scalar: Any, lanes: int) -> Any:
        one = self.b.insert_element(vector(scalar.type, lanes)(None), scalar, I32(0))
        return self.shuffle(one, one, [0] * lanes)

    def look_up(self, table: Any, indices: Any) -> Any:
        """Bytes from a table of 16."""
        size = indices.type.count
        shuffles = {64: ("avx512bw", "x86.avx512.pshuf.b.512"), 32: ("avx2", "x86.avx2.pshuf.b")}
        shuffles[16] = ("neon", "aarch64.neon.tbl1.v16i8") if self.target.is_arm else ("ssse3", "x86.ssse3.pshuf.b.128")
        if size in shuffles and self.target.has(shuffles[size][0]):
            tables = self.shuffle(table, table, [lane % 16 for lane in range(size)])
            return self.call(f"llvm.{shuffles[size][1]}", indices.type, tables, indices)
        if size > 16:
            halves = (self.shuffle(indices, indices, range(start, start + size // 2)) for start in (0, size // 2))
            low, high = (self.look_up(table, half) for half in halves)
            return self.shuffle(low, high, range(size))

        def one_lane(lane: Any, found: list[Any]) -> list[Any]:
            entry = self.b.extract_element(table, self.b.extract_element(indices, lane))
            return [self.b.insert_element(found[0], entry, lane)]

        return self.loop(I64(size), [indices], one_lane)[0]  # which compiles far sooner than if it were unrolled

    def fma(self, left: Any, right: Any, total: Any) -> Any:
        """Fused wherever the processor can."""
        return self.call(f"llvm.fmuladd.v{total.type.count}f32", total.type, left, right, total)

    def loop(self, count: Any, initial: list[Any], body: Body) -> list[Any]:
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

    def widen_float16(self, bits: Any) -> Any:
        """Floats from a vector of finite float16s, given as integers."""
        b, lanes = self.b, bits.type.count
        floats, words = vector(F32, lanes), vector(I32, lanes)
        if self.target.has("f16c") or self.target.is_arm:
            return b.fpext(b.bitcast(bits, vector(ir.HalfType(), lanes)), floats)
        # LLVM would call a library that is not linked.
        moved = b.and_(b.shl(b.sext(bits, words), filled(words, 13)), filled(words, ~0x70000000))
        return b.fmul(b.bitcast(moved, floats), filled(floats, 2.0**112))
