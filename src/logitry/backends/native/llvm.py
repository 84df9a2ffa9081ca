"""Short spellings of the LLVM IR that the tiles and the vector primitives share."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from logitry.backends.native.target import Target


class _BFloatType(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, BFLOAT = ir.FloatType(), _BFloatType()
vector = ir.VectorType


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

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        lanes = list(lanes)
        return self.b.shuffle_vector(first, second, vector(I32, len(lanes))(lanes))

    def splat(self, scalar: Any, lanes: int) -> Any:
        one = self.b.insert_element(vector(scalar.type, lanes)(None), scalar, I32(0))
        return self.shuffle(one, one, [0] * lanes)

    def fma(self, left: Any, right: Any, total: Any) -> Any:
        """Fused wherever the processor can."""
        return self.call(f"llvm.fmuladd.v{total.type.count}f32", total.type, left, right, total)

    def bfloat16_halves(self, words: Any) -> tuple[Any, Any]:
        """The low and the high bfloat16 of each word, as the bits of floats."""
        lanes = words.type.count
        return self.b.shl(words, words.type([16] * lanes)), self.b.and_(words, words.type([-(1 << 16)] * lanes))
