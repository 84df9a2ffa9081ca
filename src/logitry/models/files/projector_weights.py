"""A GGUF model's tensors and its projector's. The projector is downloaded and mapped when the first is read."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from logitry.models.files.gguf_files import GgufFile
from logitry.models.files.gguf_header import GgufEntry
from logitry.models.files.gguf_weights import GgufWeights
from logitry.models.files.mapping import MappedFile
from logitry.models.spec import Tensor

_FIRST_FRAME = "v.patch_embd.weight"
SECOND_FRAME = f"{_FIRST_FRAME}.1"


class ProjectorWeights(GgufWeights):
    def __init__(
        self, entries: Mapping[str, tuple[MappedFile, GgufEntry]], paired: Mapping[str, int], projector: GgufFile
    ) -> None:
        super().__init__(entries, paired)
        self._projector, self._has_frames = functools.cache(projector.fetch), SECOND_FRAME in projector.entries

    def stored_type(self, tensor: Tensor) -> str | None:
        return None if self._is_summed(tensor) else tensor.stored_type

    def read(self, tensor: Tensor) -> np.ndarray:
        if self._is_summed(tensor):
            return super().read(tensor).astype(np.float32) + super().read(replace(tensor, name=SECOND_FRAME))
        return super().read(tensor)

    def _is_summed(self, tensor: Tensor) -> bool:
        """A still image is the same in both frames of a patch."""
        return self._has_frames and tensor.name == _FIRST_FRAME

    def _entry(self, name: str) -> tuple[MappedFile, GgufEntry]:
        return self._entries.get(name) or self._projector()[name]
