"""Tensors from safetensors files, mapped rather than read."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors import SafetensorError, safe_open

from logitry.contract.errors import LogitryError
from logitry.models.files.mapping import MappedFile
from logitry.models.files.weights import FLOAT_TYPES, Weights
from logitry.models.spec import Tensor

# What comes before a name depends on the class that saved it: a bare model, a language model or a multimodal one.
_PREFIXES = (
    *("", "model.", "transformer.", "model.language_model.", "language_model.model.", "language_model."),
    "model.text_model.",
    *("bert.", "roberta.", "distilbert.", "mpnet.", "backbone."),
)
STACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "up_proj": ("up_proj",), "down_proj": ("down_proj",)}
_BARE_TOWER = re.compile(r"(?<=vision_tower\.)(?!vision_model\.)")  # as transformers now saves SigLIP
_HEAD_GATES = ".self_attn.gate_proj.", ".self_attn.g_proj."  # as LFM3 is stored, and as transformers names it
_UNSCALED = "unscaled FP8"
_READABLE = FLOAT_TYPES | {_UNSCALED: ml_dtypes.float8_e4m3fn}


class Entry(NamedTuple):
    file: MappedFile
    offset: int
    dtype: str
    shape: tuple[int, ...]
    column_stride: int = 0  # in numbers, where a matrix is stored column by column


class StoredWeights(Weights):
    def __init__(self, files: Sequence[Path]) -> None:
        self._entries = {name: entry for path in files for name, entry in _entries(path).items()}
        for name, entry in list(self._entries.items()):
            self._entries.update(_unstacked(name, entry, self._entries))
            self._entries[_BARE_TOWER.sub("vision_model.", name.replace(*_HEAD_GATES))] = entry

    def __contains__(self, name: str) -> bool:
        return any(prefix + name in self._entries for prefix in _PREFIXES)

    def alias(self, name: str, stored_name: str) -> None:
        self._entries[name] = self._entry(stored_name)

    def adopt(self, name: str, other: "StoredWeights", stored_name: str) -> bool:
        """Take a tensor from other files, unless those are pickles."""
        if is_mapped := (entry := other._entry(stored_name)).file.path.suffix == ".safetensors":
            self._entries[name] = entry
        return is_mapped

    def leave_unscaled(self, name: str) -> None:
        """If the tensor is in FP8, `read` then gives it so, and its scale is the reader's to apply."""
        if (entry := self._entry(name)).dtype == "F8_E4M3":
            self._entries[name] = entry._replace(dtype=_UNSCALED)

    def integers(self, name: str) -> tuple[int, ...]:
        """Empty unless the files hold them in 64 bits."""
        if name not in self or self._entry(name).dtype != "I64":
            return ()
        return tuple(self._numbers(self._entry(name), np.int64).ravel().tolist())

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        self.check({name: entry.shape for name, entry in self._entries.items()})
        return ((name, self.read(Tensor(name, entry.shape))) for name, entry in self._entries.items())

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse the files unless they hold these tensors."""
        for name, shape in shapes.items():
            entry = self._entry(name)
            if entry.dtype not in _READABLE:
                raise LogitryError(
                    f"the weight {name} is {entry.dtype}; only bfloat16, float16 and float32 can be loaded"
                )
            if entry.shape != shape:
                raise LogitryError(f"the weight {name} has shape {entry.shape}, but config.json implies {shape}")

    def read(self, tensor: Tensor) -> np.ndarray:
        entry = self._entry(tensor.name)
        return tensor.within(self._numbers(entry, _READABLE[entry.dtype]))

    def _numbers(self, entry: Entry, dtype: type) -> np.ndarray:
        file, offset, _, shape, column_stride = entry
        if column_stride:
            numbers = file.array(dtype, offset, ((shape[1] - 1) * column_stride + shape[0],))
            return sliding_window_view(numbers, shape[0])[::column_stride].T
        return file.array(dtype, offset, shape)

    def _entry(self, name: str) -> Entry:
        for prefix in _PREFIXES:
            if prefix + name in self._entries:
                return self._entries[prefix + name]
        raise LogitryError(f"the weight files hold no {name}")


def stacks_columns(path: str, entries: Mapping[str, Entry]) -> bool:
    """Whether each of these stacked experts is [inputs, outputs], as in Qwen3-VL."""
    up, down = (entries.get(f"{path}.{each}") for each in ("gate_up_proj", "down_proj"))
    return bool(up and down and up.shape[1:2] == down.shape[-1:])


def _unstacked(name: str, entry: Entry, entries: Mapping[str, Entry]) -> Iterator[tuple[str, Entry]]:
    """A mixture's experts may be stored one by one or stacked. This gives the stacked ones their own names too."""
    path, _, kind = name.rpartition(".")
    if kind not in STACKED or len(entry.shape) != 3 or entry.dtype not in FLOAT_TYPES:
        return
    parts, (experts, outputs, inputs) = STACKED[kind], entry.shape
    if stacks_columns(path, entries):
        outputs, inputs, entry = inputs, outputs, entry._replace(column_stride=inputs)
    rows, itemsize = outputs // len(parts), np.dtype(FLOAT_TYPES[entry.dtype]).itemsize
    for expert, (index, part) in itertools.product(range(experts), enumerate(parts)):
        start = expert * outputs * inputs + index * rows * (1 if entry.column_stride else inputs)
        own = entry._replace(offset=entry.offset + start * itemsize, shape=(rows, inputs))
        yield f"{path}.{expert}.{part}.weight", own


def _entries(path: Path) -> dict[str, Entry]:
    """The library checks the file. It hands out only copies, so the tensors' places come from the header."""
    mapped = MappedFile(path)
    try:
        with safe_open(path, "numpy") as checked, path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            listed = {name: header[name] for name in checked.keys()}  # noqa: SIM118
            return {
                name: Entry(mapped, file.tell() + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
                for name, entry in listed.items()
            }
    except FileNotFoundError:
        raise LogitryError(f"the weight file {path} is missing") from None
    except (SafetensorError, OSError) as error:
        raise LogitryError(f"the weight file {path} is truncated or damaged: {error}") from None
