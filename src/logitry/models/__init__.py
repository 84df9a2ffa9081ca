"""From a model's name to its architecture and weights."""

import os
from dataclasses import dataclass
from pathlib import Path

from logitry.contract.errors import LogitryError
from logitry.models.architecture import Architecture
from logitry.models.families import read_config
from logitry.models.files.hub import model_folder, read_json, weight_files
from logitry.models.weights import DummyWeights, StoredWeights, Weights


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    architecture: Architecture
    weights: Weights
    eos_ids: tuple[int, ...]  # of generation_config.json, or else of config.json

    @property
    def vocab_size(self) -> int:
        return self.architecture.vocab_size

    @property
    def is_dummy(self) -> bool:
        return isinstance(self.weights, DummyWeights)


def open_checkpoint(model: str | os.PathLike[str], revision: str | None = None, *, dummy: bool = False) -> Checkpoint:
    folder = model_folder(model, revision, with_weights=not dummy)
    if not (config := read_json(folder / "config.json")):
        raise LogitryError(f"the model {str(model)!r} has no config.json")
    family, architecture = read_config(config)
    weights = DummyWeights(architecture) if dummy else StoredWeights(weight_files(folder), family, architecture)
    eos = (read_json(folder / "generation_config.json") or config).get("eos_token_id")
    listed = eos if isinstance(eos, list) else [eos]
    eos_ids = tuple(token for token in listed if isinstance(token, int) and 0 <= token < architecture.vocab_size)
    return Checkpoint(folder, architecture, weights, eos_ids)
