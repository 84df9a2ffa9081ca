"""Memory as the kernels see it: typed pointers, and records of 8-byte fields."""

import contextlib
import functools
import math
import mmap
import struct
import sys
import typing
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from logitry.contract.errors import LogitryError


class Pointer:
    """In a kernel: `p[i]`, `p[i] = x`, `p + n` in elements, and `if p` for a pointer that is not null."""

    element: ClassVar[str]
    __getitem__: Any
    __setitem__: Any
    __add__: Any


class Bytes(Pointer):
    element = "uint8"


class Ints(Pointer):
    element = "int32"


class Longs(Pointer):
    element = "int64"


class Floats(Pointer):
    element = "float32"


class Record:
    """A struct of the annotated fields: int, float, Pointer or another Record.

    A kernel holds one by reference, which may be null, and `record + n` is the nth after it in an array.
    Python fills one in with `set`.
    """

    __add__: Any

    @classmethod
    @functools.cache
    def layout(cls) -> dict[str, tuple[int, Any]]:
        """The index and type of each field."""
        hints = {name: kind for name, kind in typing.get_type_hints(cls).items() if not name.startswith("_")}
        return {name: (index, kind) for index, (name, kind) in enumerate(hints.items())}

    def __init__(self, **values: Any) -> None:
        self._words = np.zeros(len(self.layout()), np.int64)
        self.address: int = self._words.ctypes.data
        self.set(**values)

    def set(self, **values: Any) -> Self:
        """A pointer takes an array, a Record, an address or None, and keeps what it points to alive.

        Python reads each field back as the value that it was given.
        """
        layout = self.layout()
        vars(self).update(values)
        for name, value in values.items():
            index, kind = layout[name]
            if kind is float:
                [value] = struct.unpack("q", struct.pack("d", value))
            elif isinstance(value, np.ndarray):
                assert value.flags.c_contiguous, name
                assert kind is Bytes or issubclass(kind, Record) or value.dtype == kind.element, name
                value = value.ctypes.data
            self._words[index] = value.address if isinstance(value, Record) else value or 0
        return self

    @classmethod
    def of(cls, source: Any) -> Self:
        """Each field from the attribute of its name, and likewise for the records that it points to."""
        values = {name: getattr(source, name) for name in cls.layout()}
        for name, (_, kind) in cls.layout().items():
            if issubclass(kind, Record) and values[name] is not None:
                values[name] = kind.of(values[name])
            elif kind is int:
                values[name] = (values[name] + 2**63) % 2**64 - 2**63  # the same bits, signed
        return cls(**values)

    def copy(self) -> Self:
        return type(self)(**{name: value for name, value in vars(self).items() if name in self.layout()})

    def field(self, name: str) -> np.ndarray:
        """A view of one field, for another record to point to."""
        index, _ = self.layout()[name]
        return self._words[index : index + 1]

    def packed(self) -> bytes:
        return self._words.tobytes()

    @classmethod
    def array(cls, count: int) -> np.ndarray:
        return allocate((count, len(cls.layout())), np.int64)

    @classmethod
    def array_of(cls, records: Iterable[Self]) -> np.ndarray:
        """Something else must keep alive what they point to."""
        return np.stack([record._words for record in records])


class Mirror(Record):
    """The Record of a numpy dtype whose fields are int64 or float64."""

    if typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __init_subclass__(cls, dtype: np.dtype) -> None:
        cls.__annotations__ = {name: float if dtype[name].kind == "f" else int for name in dtype.names or ()}


# Linux joins neighbouring buffers, and refuses to fork a process in which a reserved one exceeds the machine's memory.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def allocate(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros, aligned to a page, which take up memory only as they are used."""
    count = shape if isinstance(shape, int) else math.prod(shape)
    size = max(count * np.dtype(dtype).itemsize, 1)
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()  # the system refuses what it could never give
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError:
        advice = "use a smaller model, or lower max_num_seqs, max_num_batched_tokens or kv_cache_tokens"
        raise LogitryError(f"there is no memory for a buffer of {size / 2**30:.1f} GiB: {advice}") from None
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages on request
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)
