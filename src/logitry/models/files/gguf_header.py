"""The header of a GGUF file: its metadata, and where its tensors lie."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFValueType

from logitry.contract.errors import LogitryError
from logitry.models.files.weights import stored_bytes

_MAGIC = b"GGUF"


class Truncated(LogitryError):
    pass


class GgufEntry(NamedTuple):
    offset: int  # in its file
    stored_type: str
    shape: tuple[int, ...]  # in numpy's order, which is the reverse of GGUF's

    @property
    def end(self) -> int:
        return self.offset + stored_bytes(self.stored_type, self.shape)


class GgufHeader(NamedTuple):
    metadata: dict[str, Any]
    entries: dict[str, GgufEntry]


def read_header(path: Path, label: str) -> GgufHeader:
    """The file may end after its header. Errors call it `label`."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_MAGIC))
        if not _MAGIC.startswith(start):
            raise LogitryError(f"{label} is not a GGUF file: it begins with {start!r}")
        if start != _MAGIC:
            raise EOFError
        reader = _Reader(path)
        if reader.byte_order == "S":
            raise LogitryError(f"{label} was written for a processor with the other byte order")
        metadata = {
            key: field.parts[-1] if field.types[0] == GGUFValueType.ARRAY else field.contents()
            for key, field in reader.fields.items()
        }
    except (EOFError, struct.error):
        raise Truncated(f"{label} is truncated within its header: download it again") from None
    except OSError as error:
        raise LogitryError(f"cannot read {label}: {error.strerror}") from None
    except (ValueError, KeyError, OverflowError) as error:
        raise LogitryError(f"{label} is damaged, or of a kind that is not supported: {error!s:.200}") from None
    return GgufHeader(metadata, reader.entries)


class _Reader(GGUFReader):
    """The library makes numpy views for every item of an array, which takes many seconds for a vocabulary."""

    data: Any

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> np.ndarray:
        self.data = np.asarray(self.data)  # a memmap is slow to slice
        if offset + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise EOFError
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Any], list[int], list[GGUFValueType]]:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = GGUFValueType(self._get(orig_offs, np.uint32)[0]), int(self._get(orig_offs + 4, np.uint64)[0])
        if kind == GGUFValueType.STRING:
            items, end = self._strings(orig_offs + 12, count)
        else:
            numbers = self._get(orig_offs + 12, self.gguf_scalar_to_np[kind], count)
            items, end = numbers.tolist(), orig_offs + 12 + numbers.nbytes
        return end - orig_offs, [items], [0], [GGUFValueType.ARRAY, kind]

    def _strings(self, end: int, count: int) -> tuple[list[str], int]:
        data, length_at, strings = self.data.data, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start, end = end + 8, end + 8 + length_at(data, end)[0]
            strings.append(str(data[start:end], "utf-8", "replace"))
        if end > len(data):
            raise EOFError
        return strings, end

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        self.entries = {}
        for field in fields:
            *_, sizes, kind, offset = field.parts
            stored_type, shape = GGMLQuantizationType(int(kind[0])), tuple(sizes.tolist()[::-1])
            if not shape or shape[-1] % GGML_QUANT_SIZES[stored_type][0]:
                raise ValueError(f"the rows of {field.name} are not whole blocks of {stored_type.name}")
            self.entries[field.name] = GgufEntry(int(start_offs) + int(offset[0]), stored_type.name, shape)
