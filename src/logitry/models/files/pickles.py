"""Tensors from pytorch_model.bin, which only torch can read safely."""

import importlib.util
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from logitry.contract.errors import LogitryError
from logitry.models.files.mapping import MappedFile
from logitry.models.files.safetensors import Entry, StoredWeights

_TYPES = {"torch.float32": "F32", "torch.float16": "F16", "torch.bfloat16": "BF16", "torch.int64": "I64"}


def require_torch(model: object) -> None:
    if importlib.util.find_spec("torch") is None:
        raise LogitryError(
            f"the model {str(model)!r} has no model.safetensors, and reading a pytorch_model.bin needs torch. Install "
            "torch, or get safetensors: many models on the hub have them in a pull request, which "
            "revision='refs/pr/N' loads, and transformers' save_pretrained writes them"
        )


class PickledWeights(StoredWeights):
    def __init__(self, files: Sequence[Path]) -> None:
        require_torch(files[0].parent)
        import torch

        self._entries = {}
        self._arrays: list[np.ndarray] = []  # an entry's offset is its place among the arrays
        for path in files:
            try:
                stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
                tensors = {name: tensor.detach() for name, tensor in stored.items()}
            except Exception as error:  # unpickling raises all kinds
                cause = f"{type(error).__name__}: it is missing or damaged, or holds more than tensors"
                raise LogitryError(f"cannot read the weight file {path} ({cause})") from None
            file = MappedFile(path)
            for name, tensor in tensors.items():
                dtype = _TYPES.get(str(tensor.dtype), str(tensor.dtype))
                self._entries[name] = Entry(file, len(self._arrays), dtype, tuple(tensor.shape))
                self._arrays.append(tensor.contiguous().flatten().view(torch.uint8).numpy())

    def _numbers(self, entry: Entry, dtype: type) -> np.ndarray:
        if entry.file.path.suffix == ".safetensors":  # which it has adopted
            return super()._numbers(entry, dtype)
        return self._arrays[entry.offset].view(dtype).reshape(entry.shape)
