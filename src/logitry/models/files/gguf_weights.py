"""Tensors from GGUF files, mapped rather than read."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from logitry.models.files.gguf_header import Entry
from logitry.models.files.weights import Weights, as_floats, stored_bytes
from logitry.models.spec import Tensor


class GgufWeights(Weights):
    def __init__(self, entries: Mapping[str, tuple[Path, Entry]], paired: Mapping[str, int]) -> None:
        """`paired` has the head width of each tensor whose rotated pairs lie side by side, not half a head apart."""
        self._entries, self._paired = entries, paired

    def read(self, tensor: Tensor) -> np.ndarray:
        stored_type = self._entries[tensor.name][1].stored_type
        if len(tensor.shape) > 1:
            return as_floats(self.read_blocks(tensor), stored_type)
        return self._part(tensor, as_floats(self._mapped(tensor.name), stored_type))

    def read_blocks(self, tensor: Tensor) -> np.ndarray:
        return self._part(tensor, self._mapped(tensor.name))

    def _mapped(self, name: str) -> np.ndarray:
        path, (offset, stored_type, shape) = self._entries[name]
        return np.asarray(np.memmap(path, np.uint8, "r", offset, (*shape[:-1], stored_bytes(stored_type, shape[-1:]))))

    def _part(self, tensor: Tensor, stored: np.ndarray) -> np.ndarray:
        if tensor.name not in self._paired:
            return tensor.within(stored)
        order = np.arange(len(stored)).reshape(-1, self._paired[tensor.name] // 2, 2).swapaxes(1, 2).ravel()
        return stored[tensor.within(order)]
