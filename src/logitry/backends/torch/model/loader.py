"""From the spec's records to tensors on a device."""

from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.model.adapters import AdaptableMatrix, AdapterBank
from logitry.backends.torch.model.operands import DeviceMatrix, DeviceNorm
from logitry.backends.torch.model.packed import PackedMatrix
from logitry.backends.torch.model.uploading import Uploader
from logitry.models import spec
from logitry.models.files.weights import norm_factors, read_floats

Record = TypeVar("Record", bound=Hashable)
Loaded = TypeVar("Loaded")


class Loader:
    def __init__(
        self,
        setup: ModelSetup,
        width: int,
        operations: ModuleType,
        device: torch.device,
        dtype: torch.dtype,
        rounds: bool,
        adapters: AdapterBank | None = None,
    ) -> None:
        """`rounds` holds in 8 bits the matrices that are stored as floats."""
        self._uploader, self.rounds = Uploader(setup.weights, device, dtype, operations.packed_matmul), rounds
        self.operations, self.device, self.dtype, self._width = operations, device, dtype, width
        self.positions, self._weights = setup.max_model_len, setup.weights
        self.adapters = adapters or AdapterBank(device, dtype)
        self._shared: dict[Hashable, Any] = {}

    def once(self, load: Callable[[Record, "Loader"], Loaded], record: Record) -> Loaded:
        """What several layers share."""
        if (load, record) not in self._shared:
            self._shared[load, record] = load(record, self)
        return self._shared[load, record]

    def matrix(self, *linears: spec.Linear, is_router: bool = False) -> AdaptableMatrix:
        """A router is never rounded: it is tiny, and a small error there picks another expert."""
        plain = self._matrices([linears], self.rounds and not is_router).of_expert(0)
        return AdaptableMatrix(plain, [linears], self.adapters)

    def matrices(self, experts: Sequence[Sequence[spec.Linear]]) -> AdaptableMatrix:
        return AdaptableMatrix(self._matrices(experts, self.rounds), experts, self.adapters)

    def _matrices(self, experts: Sequence[Sequence[spec.Linear]], rounds: bool) -> DeviceMatrix:
        weight = self._uploader.matrices([[each.weight for each in own] for own in experts], rounds)
        linears, bias, scales = [each for own in experts for each in own], None, None
        if any(each.bias for each in linears):
            biases = [self.floats(each.bias) if each.bias else self.upload(np.zeros(each.outputs)) for each in linears]
            bias = torch.cat(biases).to(self.dtype).view(len(experts), -1)
        if any(each.scale != 1 for each in linears):
            factors = np.repeat([each.scale for each in linears], [each.outputs for each in linears])
            scales = self.upload(factors.reshape(len(experts), -1))
        return DeviceMatrix(weight, bias, scales)

    def norm(self, norm: spec.Norm, width: int | None = None) -> DeviceNorm:
        """By default, as wide as the residual stream."""
        factors = self.upload(norm_factors(self._weights, norm, width or self._width))
        return DeviceNorm(factors, self.floats(norm.bias) if norm.bias else None, norm.epsilon, norm.centred)

    def floats(self, tensor: spec.Tensor) -> Tensor:
        return self.upload(self.read(tensor))

    def read(self, tensor: spec.Tensor) -> np.ndarray:
        """In float32, on the host."""
        return read_floats(self._weights, tensor)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def rows(self, tensors: Sequence[spec.Tensor]) -> Tensor:
        """The rows of these matrices one after another, in floats however they are stored."""
        return self._uploader.floats(tensors)

    def table(self, tensor: spec.Tensor) -> Tensor | PackedMatrix:
        """Of embeddings, which `quantization` leaves alone."""
        return self._uploader.matrices([[tensor]], rounds=False)[0]

    def head(self, tensor: spec.Tensor, spare: int) -> Tensor | PackedMatrix:
        """With `spare` rows of zeros."""
        return self._uploader.matrices([[tensor]], self.rounds, spare)[0]
