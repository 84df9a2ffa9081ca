"""Tensors from GGUF files, mapped rather than read."""

from collections.abc import Mapping

import numpy as np

from logitry.models.files.gguf_header import GgufEntry
from logitry.models.files.mapping import MappedFile
from logitry.models.files.weights import FLOAT_TYPES, Weights, as_floats, stored_bytes
from logitry.models.spec import Tensor


class GgufWeights(Weights):
    def __init__(self, entries: Mapping[str, tuple[MappedFile, GgufEntry]], paired: Mapping[str, int]) -> None:
        """`paired` has the head width of each tensor whose rotated pairs lie side by side, not half a head apart."""
        self._entries, self._paired = entries, paired

    def read(self, tensor: Tensor) -> np.ndarray:
        if (stored_type := self._entry(tensor.name)[1].stored_type) in FLOAT_TYPES:
            return self._part(tensor, as_floats(self._mapped(tensor), stored_type))
        return as_floats(self.read_blocks(tensor), stored_type)

    def read_blocks(self, tensor: Tensor) -> np.ndarray:
        return self._part(tensor, self._mapped(tensor))

    def _entry(self, name: str) -> tuple[MappedFile, GgufEntry]:
        return self._entries[name]

    def _mapped(self, tensor: Tensor) -> np.ndarray:
        (file, entry), (*rows, width) = self._entry(tensor.name), tensor.stored_shape
        return file.array(np.uint8, entry.offset, (*rows, stored_bytes(entry.stored_type, (width,))))

    def _part(self, tensor: Tensor, stored: np.ndarray) -> np.ndarray:
        if tensor.name not in self._paired:
            return tensor.within(stored)
        order = np.arange(len(stored)).reshape(-1, self._paired[tensor.name] // 2, 2).swapaxes(1, 2).ravel()
        return stored[tensor.within(order)]
