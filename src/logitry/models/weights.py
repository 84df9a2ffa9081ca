"""A model's weights by part and layer, from safetensors files or made up."""

import zlib
from pathlib import Path
from typing import Literal, Protocol

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from logitry.contract.errors import LogitryError
from logitry.models.architecture import Architecture
from logitry.models.families import Family

Kind = Literal["weight", "bias"]


class Weights(Protocol):
    def read(self, part: str, layer: int = 0, kind: Kind = "weight") -> np.ndarray:
        """A new bfloat16, float16 or float32 array in Architecture.weight_shape(part), or its bias [outputs]."""


def _shape(architecture: Architecture, part: str, kind: Kind) -> tuple[int, ...]:
    shape = architecture.weight_shape(part)
    return shape if kind == "weight" else shape[:1]


class StoredWeights:
    def __init__(self, files: list[Path], family: Family, architecture: Architecture) -> None:
        self._family = family
        self._architecture = architecture
        self._files: dict[str, Path] = {}
        for path in files:
            try:
                with safe_open(path, "numpy") as file:
                    self._files.update(dict.fromkeys(file.keys(), path))
            except FileNotFoundError:
                raise LogitryError(f"the weight file {path} is missing") from None
            except (SafetensorError, OSError) as error:
                raise LogitryError(f"the weight file {path} is truncated or damaged: {error}") from None

    def read(self, part: str, layer: int = 0, kind: Kind = "weight") -> np.ndarray:
        stored = self._family.weights[part]
        name = f"{stored.name.format(layer)}.{kind}"
        array = self._tensor(name)
        if stored.transposed:
            array = array.T
        if stored.third is not None:
            array = np.array_split(array, 3)[stored.third]
        if array.shape != (shape := _shape(self._architecture, part, kind)):
            raise LogitryError(f"the weight {name} has shape {array.shape}, but config.json implies {shape}")
        return array

    def _tensor(self, name: str) -> np.ndarray:
        full_name = name if name in self._files else self._family.prefix + name
        if full_name not in self._files:
            raise LogitryError(f"the weight files hold no {name}")
        # Opened for each tensor, so that the pages already read do not stay in this process's memory.
        with safe_open(self._files[full_name], "numpy") as file:
            if (dtype := file.get_slice(full_name).get_dtype()) not in ("BF16", "F16", "F32"):
                raise LogitryError(f"the weight {name} is {dtype}; only bfloat16, float16 and float32 can be loaded")
            return file.get_tensor(full_name)


class DummyWeights:
    """Random, and the same in every process."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        # A prime length, so that no two rows are equal. Repeating it is far quicker than drawing every weight.
        self._noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(ml_dtypes.bfloat16)

    def read(self, part: str, layer: int = 0, kind: Kind = "weight") -> np.ndarray:
        shape = _shape(self._architecture, part, kind)
        if part.endswith("norm") and kind == "weight":
            return np.ones(shape, np.float32)
        return np.resize(np.roll(self._noise, zlib.crc32(f"{part} {layer} {kind}".encode())), shape)
