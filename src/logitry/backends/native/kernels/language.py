"""What the kernels add to Numba: raw pointers, records, atomics, and signatures read from annotations.

Nothing here allocates, raises or checks a bound, so the compiled code needs neither Numba nor Python to run.
"""

import functools
import operator
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import models, register_model

from logitry.backends.native.compiler.llvm import F32, I32, I64, Emitter, vector
from logitry.backends.native.compiler.target import host_target
from logitry.backends.native.constants import CACHE_LINE, PANEL, STAGED_PANELS
from logitry.backends.native.memory import Bytes, Floats, Ints, Longs, Pointer, Record

TARGET = host_target()
LANES = 16  # on every processor: LLVM splits a Vector over as many registers as it takes
f32: Any = numba.float32
Function = TypeVar("Function", bound=Callable[..., Any])
Anywhere = Any  # in a primitive's signature: a pointer of any kind


class Vector:
    """LANES floats, with + - * / between two of them, or with a number on the right."""

    __add__: Any
    __sub__: Any
    __mul__: Any
    __truediv__: Any


class _VectorType(types.Type):
    pass


class _RecordType(types.Type):
    def __init__(self, record: type[Record]) -> None:
        super().__init__(record.__name__)
        self.fields = record.layout()


VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, vector(F32, LANES)))
register_model(_RecordType)(lambda manager, kind: models.PrimitiveModel(manager, kind, I64.as_pointer()))


@functools.cache
def _numba_type(kind: Any) -> types.Type:
    plain = {int: types.int64, float: types.float32, bool: types.boolean, type(None): types.void, Vector: VECTOR}
    if kind in plain:
        return plain[kind]
    if typing.get_origin(kind) is tuple:
        return types.Tuple([_numba_type(part) for part in typing.get_args(kind)])
    return types.CPointer(getattr(types, kind.element)) if issubclass(kind, Pointer) else _RecordType(kind)


def kernel(function: Function) -> Function:
    """Compile a function for its annotated types. `int` is int64, and `float` is float32."""
    *arguments, result = map(_numba_type, typing.get_type_hints(function).values())
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return typing.cast(Function, numba.njit(result(*arguments), **options)(function))


def primitive(emit: Callable[..., Any]) -> Any:
    """Make a function for kernels from one that takes an Emitter and IR values. Annotations give the kernel's types."""
    _, *kinds, result = typing.get_type_hints(emit).values()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = emit(Emitter(builder, TARGET), *arguments)
        return context.get_dummy_value() if value is None else value

    class Template(AbstractTemplate):
        key = emit

        def generic(self, given: Any, keywords: Any) -> Any:
            pairs = zip(kinds, map(types.unliteral, given), strict=True)
            return _numba_type(result)(*(actual if kind is Anywhere else _numba_type(kind) for kind, actual in pairs))

    infer_global(emit, types.Function(Template))
    lower_builtin(emit, types.VarArg(types.Any))(generate)
    return emit


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> types.Type:  # type: ignore[override]
        return _numba_type(record.fields[name][1])


@lower_getattr_generic(_RecordType)
def _get_field(context: Any, builder: Any, record: _RecordType, address: Any, name: str) -> Any:
    index, kind = record.fields[name]
    stored = ir.DoubleType() if kind is float else context.get_value_type(_numba_type(kind))
    value = builder.load(builder.bitcast(builder.gep(address, [I64(index)]), stored.as_pointer()))
    return builder.fptrunc(value, F32) if kind is float else value


@lower_setattr_generic(_RecordType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    index, kind = signature.args[0].fields[name]
    value = context.cast(builder, arguments[1], signature.args[1], _numba_type(kind))
    value = builder.fpext(value, ir.DoubleType()) if kind is float else value
    builder.store(value, builder.bitcast(builder.gep(arguments[0], [I64(index)]), value.type.as_pointer()))


@infer_global(operator.add)
class _Offset(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        base, count = arguments
        if isinstance(base, types.CPointer | _RecordType) and isinstance(count, types.Integer):
            return base(base, types.int64)


@lower_builtin(operator.add, types.CPointer, types.int64)
@lower_builtin(operator.add, _RecordType, types.int64)
def _offset(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    size = len(signature.args[0].fields) if isinstance(signature.args[0], _RecordType) else 1
    return builder.gep(arguments[0], [builder.mul(arguments[1], I64(size))])


@infer_global(bool)
class _NotNull(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        return types.boolean(*arguments) if isinstance(arguments[0], types.CPointer | _RecordType) else None


@lower_builtin(bool, types.CPointer)
@lower_builtin(bool, _RecordType)
def _not_null(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.ptrtoint(arguments[0], I64), I64(0))


def _vector_operator(function: Any, instruction: str) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if arguments[0] == VECTOR:
                return VECTOR(VECTOR, VECTOR if arguments[1] == VECTOR else types.float32)

    @lower_builtin(function, _VectorType, _VectorType)
    @lower_builtin(function, _VectorType, types.float32)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        return getattr(builder, instruction)(
            left, Emitter(builder, TARGET).splat(right, LANES) if right.type == F32 else right
        )


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _vector_operator(getattr(operator, _name), _instruction)


def _cast(kind: type[Pointer]) -> Any:
    def cast(e: Emitter, pointer: Anywhere) -> kind:  # type: ignore[valid-type]
        element = {Bytes: ir.IntType(8), Ints: I32, Longs: I64, Floats: F32}[kind].as_pointer()
        return e.b.inttoptr(pointer, element) if pointer.type == I64 else e.b.bitcast(pointer, element)

    return primitive(cast)


# Each takes another kind of pointer, or an address.
as_bytes, as_ints, as_longs, as_floats = map(_cast, (Bytes, Ints, Longs, Floats))


@primitive
def address_of(e: Emitter, pointer: Anywhere) -> int:
    return e.b.ptrtoint(pointer, I64)


@primitive
def staging_panels(e: Emitter) -> Floats:
    """Room on the stack, until the kernel returns."""
    room = cgutils.alloca_once(e.b, F32, size=STAGED_PANELS * PANEL)
    room.align = CACHE_LINE
    return room


@primitive
def prefetch(e: Emitter, pointer: Anywhere) -> None:
    e.prefetch(pointer)


@primitive
def prefetch_to_write(e: Emitter, pointer: Anywhere) -> None:
    e.prefetch(pointer, to_write=True)


@primitive
def copy_bytes(e: Emitter, target: Anywhere, source: Anywhere, size: int) -> None:
    ends = (e.offset(pointer, I64(0)) for pointer in (target, source))
    e.call("llvm.memmove.p0.p0.i64", ir.VoidType(), *ends, size, ir.IntType(1)(0))


@primitive
def atomic_load(e: Emitter, cell: Longs) -> int:
    return e.b.load_atomic(cell, "acquire", 8)


@primitive
def atomic_store(e: Emitter, cell: Longs, value: int) -> None:
    e.b.store_atomic(value, cell, "release", 8)


@primitive
def atomic_add(e: Emitter, cell: Longs, amount: int) -> int:
    """Returns the new value."""
    return e.b.add(e.b.atomic_rmw("add", cell, amount, "acq_rel"), amount)


@primitive
def compare_and_swap(e: Emitter, cell: Longs, expected: int, value: int) -> bool:
    return e.b.extract_value(e.b.cmpxchg(cell, expected, value, "acq_rel", "acquire"), 1)


@primitive
def pause(e: Emitter) -> None:
    if e.target.triple.startswith("x86"):
        e.call("llvm.x86.sse2.pause", ir.VoidType())


@primitive
def nanoseconds(e: Emitter) -> int:
    """By the wall clock, the only one whose number is the same on every system. It may jump."""
    time = cgutils.alloca_once(e.b, I64, size=2)
    e.call("clock_gettime", I32, I32(0), time)
    return e.b.add(e.b.mul(e.b.load(time), I64(10**9)), e.b.load(e.b.gep(time, [I64(1)])))


@primitive
def yield_core(e: Emitter) -> None:
    e.call("sched_yield", I32)


@primitive
def call_kernel(e: Emitter, address: int, argument: int, task: int, thread: int) -> int:
    """In Numba's own convention, a function first takes the places for its result and for an exception."""
    result = cgutils.alloca_once(e.b, I64)
    arguments: list[Any] = [result, result, argument, task, thread]
    e.b.call(e.b.inttoptr(address, ir.FunctionType(I32, [value.type for value in arguments]).as_pointer()), arguments)
    return e.b.load(result)


def _call(e: Emitter, address: Any, arguments: list[Any]) -> None:
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
    e.b.call(e.b.inttoptr(address, signature.as_pointer()), arguments)


@primitive
def call_tile(
    e: Emitter,
    address: int,
    a: Anywhere,
    a_stride: int,
    b: Anywhere,
    depth: int,
    c: Floats,
    c_stride: int,
    accumulate: int,
    ahead: Anywhere,
    ahead_bytes: int,
    apart: int,
) -> None:
    _call(e, address, [a, a_stride, b, depth, c, c_stride, accumulate, ahead, ahead_bytes, apart])


@primitive
def call_reader(e: Emitter, address: int, panel: Bytes, square: int, output: int, floats: Floats) -> None:
    _call(e, address, [panel, square, output, floats])


@primitive
def wrapping_product(e: Emitter, left: int, right: int) -> int:
    """Numba's own product may assume that it does not overflow."""
    return e.b.mul(left, right)
