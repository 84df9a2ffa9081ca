"""From the spec's records to tensors on a device, a few megabytes at a time."""

import math
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.model.operands import DeviceMatrix, DeviceNorm
from logitry.models import spec
from logitry.models.files.weights import norm_factors, read_floats

Record = TypeVar("Record", bound=Hashable)
Loaded = TypeVar("Loaded")
_READ_AT_ONCE = 1 << 21  # numbers


class Loader:
    def __init__(
        self, setup: ModelSetup, width: int, operations: ModuleType, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.operations, self.device, self.dtype, self._width = operations, device, dtype, width
        self.positions, self._weights = setup.max_model_len, setup.weights
        self._shared: dict[Hashable, Any] = {}

    def once(self, load: Callable[[Record, "Loader"], Loaded], record: Record) -> Loaded:
        """What several layers share."""
        if (load, record) not in self._shared:
            self._shared[load, record] = load(record, self)
        return self._shared[load, record]

    def matrix(self, *linears: spec.Linear) -> DeviceMatrix:
        weight, bias, scales = self.rows([each.weight for each in linears]), None, None
        if any(each.bias for each in linears):
            biases = [self.floats(each.bias) if each.bias else self.upload(np.zeros(each.outputs)) for each in linears]
            bias = torch.cat(biases).to(self.dtype)
        if any(each.scale != 1 for each in linears):
            scales = self.upload(np.repeat([each.scale for each in linears], [each.outputs for each in linears]))
        return DeviceMatrix(weight, bias, scales)

    def norm(self, norm: spec.Norm, width: int | None = None) -> DeviceNorm:
        """By default, as wide as the residual stream."""
        factors = self.upload(norm_factors(self._weights, norm, width or self._width))
        return DeviceNorm(factors, self.floats(norm.bias) if norm.bias else None, norm.epsilon, norm.centred)

    def floats(self, tensor: spec.Tensor) -> Tensor:
        return self.upload(read_floats(self._weights, tensor))

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def rows(self, tensors: Sequence[spec.Tensor], spare: int = 0) -> Tensor:
        """The rows of these matrices one after another, and then `spare` rows of zeros."""
        counts, width = [tensor.shape[0] for tensor in tensors], tensors[0].shape[1]
        joined = torch.empty(sum(counts) + spare, width, dtype=self.dtype, device=self.device)
        *targets, padding = joined.split([*counts, spare])
        padding.zero_()
        at_once = math.ceil(_READ_AT_ONCE / width)
        for tensor, target in zip(tensors, targets, strict=True):
            for start in range(0, len(target), at_once):
                target[start : start + at_once] = _as_torch(self._weights.read(tensor.rows(start, start + at_once)))
        return joined


def _as_torch(array: np.ndarray) -> Tensor:
    """torch takes neither a read-only array nor one in bfloat16."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy("K")).view(torch.bfloat16)
    return torch.from_numpy(array.copy("K"))
