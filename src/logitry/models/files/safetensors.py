"""Tensors from safetensors files, mapped rather than read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from logitry.contract.errors import LogitryError
from logitry.models.files.weights import FLOAT_TYPES, Weights
from logitry.models.spec import Tensor

# What comes before a name depends on the class that saved it: a bare model, a language model or a multimodal one.
_PREFIXES = ("", "model.", "transformer.", "model.language_model.", "language_model.model.", "language_model.")


class _Entry(NamedTuple):
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


class StoredWeights(Weights):
    def __init__(self, files: Sequence[Path]) -> None:
        self._entries = {name: entry for path in files for name, entry in _entries(path).items()}

    def __contains__(self, name: str) -> bool:
        return any(prefix + name in self._entries for prefix in _PREFIXES)

    def alias(self, name: str, stored_name: str) -> None:
        self._entries[name] = self._entry(stored_name)

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse the files unless they hold these tensors."""
        for name, shape in shapes.items():
            entry = self._entry(name)
            if entry.dtype not in FLOAT_TYPES:
                raise LogitryError(
                    f"the weight {name} is {entry.dtype}; only bfloat16, float16 and float32 can be loaded"
                )
            if entry.shape != shape:
                raise LogitryError(f"the weight {name} has shape {entry.shape}, but config.json implies {shape}")

    def read(self, tensor: Tensor) -> np.ndarray:
        path, offset, dtype, shape = self._entry(tensor.name)
        return tensor.within(np.asarray(np.memmap(path, FLOAT_TYPES[dtype], "r", offset, shape)))

    def _entry(self, name: str) -> _Entry:
        for prefix in _PREFIXES:
            if prefix + name in self._entries:
                return self._entries[prefix + name]
        raise LogitryError(f"the weight files hold no {name}")


def _entries(path: Path) -> dict[str, _Entry]:
    """The library checks the file. It hands out only copies, so the tensors' places come from the header."""
    try:
        with safe_open(path, "numpy") as checked, path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            listed = {name: header[name] for name in checked.keys()}  # noqa: SIM118
            return {
                name: _Entry(path, file.tell() + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
                for name, entry in listed.items()
            }
    except FileNotFoundError:
        raise LogitryError(f"the weight file {path} is missing") from None
    except (SafetensorError, OSError) as error:
        raise LogitryError(f"the weight file {path} is truncated or damaged: {error}") from None
