"""Tensors from safetensors files in which matrices are quantised."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from logitry.contract.errors import LogitryError
from logitry.models.files.packed_matrices import (
    AwqMatrix,
    GptqMatrix,
    GroupedMatrix,
    Mxfp4Matrix,
    RowMajorMatrix,
    Scheme,
    StoredMatrix,
)
from logitry.models.files.quantised import GROUPED, Quantised, dequantised
from logitry.models.files.safetensors import STACKED, Entry, StoredWeights, stacks_columns
from logitry.models.files.weights import FLOAT_TYPES, as_floats
from logitry.models.spec import Tensor

_TYPES = FLOAT_TYPES | {"I64": np.int64, "I32": np.int32, "I8": np.int8}
_TYPES |= dict.fromkeys(("U8", "F8_E4M3", "F8_E8M0"), np.uint8)


@dataclass(frozen=True)
class _Parts:
    path: str
    entries: Mapping[str, Entry]
    is_transposed: bool

    def dtype(self, ending: str) -> str | None:
        entry = self.entries.get(self.path + ending)
        return entry.dtype if entry else None

    def shape(self, ending: str) -> tuple[int, ...]:
        if (name := self.path + ending) not in self.entries:
            raise LogitryError(f"the weight files hold no {name}")
        shape = self.entries[name].shape
        return (shape[0], *shape[:0:-1]) if self.is_transposed and len(shape) == 3 else shape

    def mapped(self, ending: str) -> np.ndarray:
        entry = self.entries[self.path + ending]
        mapped = entry.file.array(_TYPES[entry.dtype], entry.offset, entry.shape or (1,))
        return mapped.swapaxes(1, 2) if self.is_transposed and mapped.ndim == 3 else mapped


@dataclass(frozen=True)
class _Place:
    """Where a name's rows are. An expert's are a part of a stack."""

    kind: type[StoredMatrix]
    path: str
    experts: tuple[int, ...] = ()
    projections: int = 1  # in each expert's matrix
    number: int = 0  # among all the experts' projections


class PackedWeights(StoredWeights):
    """A quantised matrix answers to the name that it would have in floats."""

    def __init__(self, files: Sequence[Path], scheme: Scheme) -> None:
        super().__init__(files)
        self._scheme, self._stored = scheme, dict(self._entries)
        self._places: dict[Entry, _Place] = {}
        self._matrices: dict[tuple[str, tuple[int, ...]], StoredMatrix] = {}
        for name, entry in self._stored.items():
            if name.endswith(".qweight"):
                path = name.removesuffix(".qweight")
                self._add(f"{path}.weight", entry, _Place(AwqMatrix if scheme.method == "awq" else GptqMatrix, path))
            elif name.endswith(("_packed", "_blocks")):
                path = name.rpartition("_")[0]
                self._add(path, entry, _Place(Mxfp4Matrix if entry.dtype == "U8" else RowMajorMatrix, path))
            elif entry.dtype in ("I8", "F8_E4M3"):
                self._add(name, entry, _Place(RowMajorMatrix, name))

    def _add(self, name: str, entry: Entry, place: _Place) -> None:
        self._entries[name], self._places[entry] = entry, place
        path, _, stacked = name.rpartition(".")
        if len(entry.shape) == 3 and (projections := STACKED.get(stacked)):
            for number in range(entry.shape[0] * len(projections)):
                expert, projection = divmod(number, len(projections))
                own = replace(place, experts=entry.shape[:1], projections=len(projections), number=number)
                self._add(f"{path}.{expert}.{projections[projection]}.weight", entry._replace(shape=(number,)), own)

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """A quantised matrix is checked when its type is asked for, since only a Tensor says which way it lies."""
        super().check({name: shape for name, shape in shapes.items() if self._entry(name) not in self._places})

    def stored_type(self, tensor: Tensor) -> str | None:
        """None too for columns of a matrix, and for rows that end within a block, which can only be read as floats."""
        if tensor.name not in self or self._entry(tensor.name) not in self._places:
            return None
        stored_type = self._matrix(tensor).stored_type
        return stored_type if _takes_rows(tensor) and tensor.shape[-1] % 32 == 0 else None

    def input_order(self, tensor: Tensor) -> np.ndarray | None:
        return self._matrix(tensor).order if self.stored_type(tensor) else None

    def read_blocks(self, tensor: Tensor) -> np.ndarray:
        if isinstance(matrix := self._matrix(tensor), Mxfp4Matrix):
            return matrix.blocks(self._rows(tensor))
        return super().read_blocks(tensor)

    def read_quantised(self, tensor: Tensor) -> Quantised[np.ndarray]:
        if isinstance(matrix := self._matrix(tensor), GroupedMatrix):
            return matrix.read(self._rows(tensor))
        return super().read_quantised(tensor)

    def read(self, tensor: Tensor) -> np.ndarray:
        if self._entry(tensor.name) not in self._places:
            return super().read(tensor)
        if not _takes_rows(tensor):
            whole = replace(tensor, views=("transpose",) if _is_transposed(tensor) else ())
            floats = self.read(whole)
            return tensor.within(floats.T if whole.views else floats)
        if isinstance(matrix := self._matrix(tensor), Mxfp4Matrix):
            return as_floats(self.read_blocks(tensor), matrix.stored_type).reshape(tensor.shape)
        floats = dequantised(self.read_quantised(tensor), GROUPED[matrix.stored_type])
        return (floats if matrix.order is None else floats.take(matrix.order.argsort(), 1)).reshape(tensor.shape)

    def _matrix(self, tensor: Tensor) -> StoredMatrix:
        place, (*experts, outputs, inputs) = self._places[self._entry(tensor.name)], _shape(tensor)
        key = place.path, (*place.experts, *experts, outputs * place.projections, inputs)
        if key not in self._matrices:
            parts = _Parts(place.path, self._stored, stacks_columns(place.path.rpartition(".")[0], self._stored))
            self._matrices[key] = place.kind(parts, key[1], self._scheme)
        return self._matrices[key]

    def _rows(self, tensor: Tensor) -> np.ndarray:
        shape, views = _shape(tensor)[:-1], tuple(view for view in tensor.views if view != "transpose")
        rows = replace(tensor, views=views).within(np.arange(math.prod(shape)).reshape(shape))
        return rows.ravel() + self._places[self._entry(tensor.name)].number * shape[-1]


def _is_transposed(tensor: Tensor) -> bool:
    """In floats, GPT-2 and gpt-oss keep their matrices as [inputs, outputs]. Quantised, they lie like any other."""
    return next((view for view in tensor.views if not isinstance(view, int)), None) == "transpose"


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if len(tensor.stored_shape) < 2:
        raise LogitryError(f"the weight {tensor.name} is quantised, which only a matrix can be")
    *experts, rows, columns = tensor.stored_shape
    return (*experts, columns, rows) if _is_transposed(tensor) else tensor.stored_shape


def _takes_rows(tensor: Tensor) -> bool:
    return sum(not isinstance(view, int | range | tuple) for view in tensor.views) == _is_transposed(tensor)
