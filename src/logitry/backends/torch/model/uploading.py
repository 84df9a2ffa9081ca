"""Matrices from the files to a device, a few megabytes at a time, as floats or as they are quantised."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from logitry.backends.torch.model.packed import DEPTH, PackedMatrix, PackedRows, planes
from logitry.models import spec
from logitry.models.files.quantised import FP8_VALUES, ROUNDED, Coding, Quantised, rounded
from logitry.models.files.weights import CODINGS, FLOAT_TYPES, Weights

_READ_AT_ONCE = 1 << 21  # numbers
_ROUNDED = "rounded"  # in place of a stored type


@dataclass(frozen=True)
class Uploader:
    weights: Weights
    device: torch.device
    dtype: torch.dtype
    multiply: Callable[[Tensor, PackedRows], Tensor]

    def floats(self, tensors: Sequence[spec.Tensor], spare: int = 0) -> Tensor:
        """The rows of these matrices one after another, and then `spare` rows of zeros."""
        count = sum(tensor.shape[0] for tensor in tensors) + spare
        joined = torch.zeros(count, tensors[0].shape[1], dtype=self.dtype, device=self.device)
        for rows, part in _in_parts(tensors):
            joined[rows] = _as_torch(self.weights.read(part))
        return joined

    def matrices(self, experts: Sequence[Sequence[spec.Tensor]], rounds: bool, spare: int = 0) -> Tensor | PackedMatrix:
        """[experts, outputs, inputs], with each expert's tensors one after another. `rounds` puts floats in 8 bits."""
        pieces: list[PackedRows | Tensor] = []
        for (kind, _), run in itertools.groupby(zip(*experts, strict=True), lambda alike: self._key(alike, rounds)):
            by_expert = list(zip(*run, strict=True))
            tensors = [tensor for own in by_expert for tensor in own]
            if kind is None:
                pieces.append(self.floats(tensors, spare).unflatten(0, (len(experts), -1)))
            else:
                pieces.append(self._packed(tensors, kind, [own[0] for own in by_expert], spare))
        if len(pieces) == 1 and isinstance(pieces[0], Tensor):
            return pieces[0]
        return PackedMatrix(tuple(pieces), self.multiply, self.dtype)

    def _key(self, tensors: Sequence[spec.Tensor], rounds: bool) -> tuple[str | None, list[bytes | None]]:
        """The type in which one projection of all experts is held, and each one's order. None is floats."""
        types = {self.weights.stored_type(tensor) for tensor in tensors}
        if types <= {None, *FLOAT_TYPES}:
            return _ROUNDED if rounds else None, []
        if len(types) > 1 or (kind := types.pop()) not in CODINGS:
            return _ROUNDED, []
        return kind, [None if order is None else order.tobytes() for order in map(self.weights.input_order, tensors)]

    def _packed(self, tensors: list[spec.Tensor], kind: str, firsts: list[spec.Tensor], spare: int) -> PackedRows:
        count, inputs = sum(tensor.shape[0] for tensor in tensors) + spare, tensors[0].shape[1]
        coding, is_stored, joined = CODINGS.get(kind, ROUNDED), kind != _ROUNDED, None
        for rows, tensor in _in_parts(tensors):
            read = self.weights.read_quantised(tensor) if is_stored else rounded(self.weights.read(tensor))
            parts = _in_planes(read, coding).map(_as_torch)
            joined = joined or parts.map(lambda part: part.new_zeros(count, part.shape[1], device=self.device))
            for whole, part in zip(joined, parts, strict=True):
                if whole is not None:
                    whole[rows] = part
        assert joined
        found = [self.weights.input_order(tensor) if is_stored else None for tensor in firsts]
        orders = [np.arange(inputs) if order is None else order for order in found]
        is_reordered = any(order is not None for order in found)
        order = torch.tensor(np.array(orders, np.int64), device=self.device) if is_reordered else None
        values = FP8_VALUES if coding.is_float else coding.table
        table = torch.tensor(values, dtype=torch.float32, device=self.device) if len(values) else None
        return PackedRows(joined.map(lambda part: part.unflatten(0, (len(firsts), -1))), coding, table, inputs, order)


def _in_parts(tensors: Sequence[spec.Tensor]) -> Iterator[tuple[slice, spec.Tensor]]:
    """Each with its place among all the rows."""
    first = 0
    for tensor in tensors:
        count, width = tensor.shape
        for start in range(0, count, step := -(-_READ_AT_ONCE // width)):
            yield slice(first + start, first + min(start + step, count)), tensor.rows(start, start + step)
        first += count


def _in_planes(rows: Quantised[np.ndarray], coding: Coding) -> Quantised[np.ndarray]:
    if padding := -rows.levels.shape[1] % DEPTH:  # only where a group is one block
        width = rows.levels.shape[1] + padding
        by_group = rows.map(lambda part: np.pad(part, ((0, 0), (0, max(width // coding.group - part.shape[1], 0)))))
        rows = by_group._replace(levels=np.pad(rows.levels, ((0, 0), (0, padding))))
    low, high = planes(coding.bits)
    found = [(low, rows.levels & (1 << low) - 1), (high, rows.levels >> low)] if high else [(low, rows.levels)]
    packed = [sum(plane[:, i :: 8 // width] << i * width for i in range(8 // width)) for width, plane in found]
    return rows._replace(levels=np.hstack(packed))


def _as_torch(array: np.ndarray) -> Tensor:
    """torch takes neither a read-only array nor one in bfloat16."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy("K")).view(torch.bfloat16)
    return torch.from_numpy(array.copy("K"))
