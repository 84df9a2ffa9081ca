"""A checkpoint as transformers saves it: config.json, and safetensors or pytorch_model.bin."""

import importlib.util
import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models import encoder_decoder, families, ngram_tables, pooling, quantization_config, vision_parts
from logitry.models.adapters.folder import open_adapter_folder
from logitry.models.borrowed import BorrowedModel
from logitry.models.checkpoint import Checkpoint
from logitry.models.config import Config
from logitry.models.files.hub import (
    MODULES,
    fetch_module_weights,
    fetch_more,
    fetch_weight_files,
    model_folder,
    read_json,
)
from logitry.models.files.packed_matrices import Scheme
from logitry.models.files.packed_weights import PackedWeights
from logitry.models.files.pickles import PickledWeights
from logitry.models.files.safetensors import StoredWeights
from logitry.models.files.weights import Weights
from logitry.models.generation_settings import generation_settings
from logitry.models.parts import HEAD
from logitry.models.sentence_files import ModuleWeights
from logitry.models.spec import Model, Tensor, find_all, stored_shapes

_GENERATING = ("ForCausalLM", "LMHeadModel", "Model", "ForConditionalGeneration")
_IN_A_LAYER = re.compile(r"(.*?)\.(\d+)\.(.+)")
_COMPARED_ROWS = 4096
_SETTINGS = "generation_config.json"
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


@dataclass(frozen=True, kw_only=True)
class _Safetensors(Checkpoint):
    name: str | os.PathLike[str]
    config_folder: Path  # which `folder` is too, unless the tokenizer is another model's
    scheme: Scheme | None  # of quantised weights

    def _fetch_stored(self) -> tuple[Model | BorrowedModel, Weights]:
        weights = _opened(fetch_weight_files(self.name, self.config_folder), self.scheme)
        if isinstance(self.model, BorrowedModel):
            return self.model, weights
        if self.adapter:
            tied = self.model.head.weight if self.model.is_tied else None
            self.adapter.replace_weights(weights, find_all(Tensor, (self.model, self.readout)), tied)
        model = self._completed(self.model, weights)
        return quantization_config.as_stored(model, weights) if self.scheme else model, weights

    def _completed(self, model: Model, weights: StoredWeights) -> Model:
        model = encoder_decoder.as_stored(model, weights) if model.source_stack else model
        if unused := _unused_layer(model, weights):
            logging.getLogger("logitry").warning(
                "config.json has fewer layers than the weights: %s is not used.", unused
            )
        if self.readout:
            pooling.check_weights(model, self.readout, weights)
            return model
        model = ngram_tables.as_stored(model, weights)
        return _with_stored_head(_with_stored_vision(model, weights), weights)

    def image_settings(self) -> dict[str, Any]:
        fetch_more(self.name, self.config_folder, [], rare=_PROCESSOR_FILES)
        processor, older = (read_json(self.config_folder / name) for name in _PROCESSOR_FILES)
        own = processor.get("image_processor", older)
        return own | processor if own and isinstance(own, dict) else {}

    def fetch_readout_weights(self, weights: Weights) -> Weights:
        if self.is_dummy or not self.readout:
            return weights
        place = self.adapter.place_of(MODULES) if self.adapter else (self.name, self.config_folder)
        return ModuleWeights(weights, self.readout, lambda path: _opened([fetch_module_weights(*place, path)]))


def _opened(files: list[Path], scheme: Scheme | None = None) -> StoredWeights:
    if scheme and files[0].suffix == ".bin":
        raise LogitryError("quantised weights are read from model.safetensors, and not from pytorch_model.bin")
    if scheme:
        return PackedWeights(files, scheme)
    return PickledWeights(files) if files[0].suffix == ".bin" else StoredWeights(files)


def open_safetensors(
    name: str | os.PathLike[str], revision: str | None, dummy: bool, model_impl: str, max_model_len: int | None
) -> Checkpoint:
    folder = model_folder(name, revision, with_weights=False)
    if adapter := open_adapter_folder(name, folder):
        name, folder = adapter.base
    place_of = adapter.place_of if adapter else lambda *_: (name, folder)
    values = adapter.config(read_config(name, folder)) if adapter else read_config(name, folder)
    config, scheme = Config(values, max_model_len), quantization_config.read_scheme(values)
    if scheme is None:
        quantization_config.refuse_modelopt(folder)
    model: Model | BorrowedModel
    if model_impl != "transformers" and pooling.pools(config, place_of(MODULES)[1]):
        model, readout = pooling.describe(config, *place_of(MODULES))
    else:
        model, readout = _describe(config, folder, model_impl), None
    if scheme and isinstance(model, Model):
        model = quantization_config.as_expected(model, scheme)
    generation_config = generation_settings(values, read_json(place_of(_SETTINGS)[1] / _SETTINGS))
    if isinstance(model, Model) and model.source_stack:
        model = encoder_decoder.without_unused_padding(model, generation_config)
        model = encoder_decoder.with_alignment_heads(model, generation_config)
    bos, eos = generation_config.get("bos_token_id"), generation_config.get("eos_token_id")
    listed = eos if isinstance(eos, list) else [eos]
    eos_ids = tuple(token for token in listed if isinstance(token, int) and 0 <= token < model.vocab_size)
    if strays := [token for token in listed if token is not None and token not in eos_ids]:
        config.note(f"eos_token_id {strays!r:.100} is not among the model's {model.vocab_size} tokens, and is ignored.")
    return _Safetensors(
        name=name,
        config_folder=folder,
        scheme=scheme,
        folder=place_of("tokenizer.json", "vocab.json", "vocab.txt", "spiece.model")[1],
        adapter=adapter,
        model=model,
        is_dummy=dummy,
        generation_config=generation_config,
        bos_id=bos if type(bos) is int and 0 <= bos < model.vocab_size else None,
        eos_ids=eos_ids,
        notes=tuple(config.notes),
        readout=readout,
    )


def read_config(name: str | os.PathLike[str], folder: Path) -> dict[str, Any]:
    if not (values := read_json(folder / "config.json")):
        raise LogitryError(f"the model {str(name)!r} has no config.json")
    return values


def _describe(config: Config, folder: Path, model_impl: str) -> Model | BorrowedModel:
    for architecture in checks.listed("architectures", config.get("architectures", ())):
        if not str(architecture).endswith(_GENERATING):
            raise LogitryError(f"the architecture {architecture!r} is not supported: it does not generate text")
    family = config.get("model_type")
    is_ours = family in families.FAMILIES and not families.is_encoder(config)  # an encoder here is set up to decode
    if model_impl == "logitry" or (model_impl == "auto" and is_ours):
        model = families.describe(config)
        config.refuse_unknown_keys()
        return vision_parts.blinded_by_unknown_keys(model, config)
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        advice = "transformers' own code, which is slower: install it with `pip install 'logitry[transformers]'`"
        if model_impl == "transformers":
            raise InvalidRequest(f"model_impl='transformers' runs {advice}", "model_impl")
        raise LogitryError(
            f"the architecture {family!r:.100} is not supported by Logitry's kernels. It may run on {advice}"
        )
    config.note(f"This {family} model runs through transformers' own code, which is slower than Logitry's kernels.")
    from logitry.models.borrowed.survey import survey  # torch and transformers are optional, and slow to import

    return survey(folder)


def _unused_layer(model: Model, weights: StoredWeights) -> str | None:
    """A weight of the layer after a stack's last, unless that one drafts tokens, as DeepSeek's does."""
    names = [found.groups() for name in stored_shapes(model) if (found := _IN_A_LAYER.fullmatch(name))]
    counts = {stack: int(number) + 1 for stack, number, _ in sorted(names, key=lambda parts: int(parts[1]))}
    if f"layers.{counts.get('layers')}.eh_proj.weight" in weights:
        return None
    beyond = (f"{stack}.{counts[stack]}.{rest}" for stack, _, rest in names)
    return next((name for name in beyond if name in weights), None)


def _with_stored_vision(model: Model, weights: StoredWeights) -> Model:
    """A checkpoint that was trained on text alone may have kept the config of a vision stack, and not its weights."""
    try:
        weights.check({tensor.name: tensor.stored_shape for tensor in find_all(Tensor, model.vision)})
    except LogitryError as error:
        return model.blinded(error)
    return model


def _with_stored_head(model: Model, weights: StoredWeights) -> Model:
    """Whatever the config says of tying, a stored head is the head, as in transformers."""
    embedding = model.decoder.tokens.embedding.table
    if not model.is_tied or HEAD not in weights:
        weights.check(stored_shapes(model))
        return model
    if embedding.name not in weights:
        weights.alias(embedding.name, HEAD)
    untied = model.with_logits(head=replace(model.head, weight=replace(embedding, name=HEAD)))
    weights.check(stored_shapes(untied))
    return model if _are_equal(weights, embedding, untied.head.weight) else untied


def _are_equal(weights: Weights, first: Tensor, second: Tensor) -> bool:
    def bits(tensor: Tensor, row: int) -> np.ndarray:
        return np.ascontiguousarray(weights.read(tensor.rows(row, row + _COMPARED_ROWS))).view(np.uint16)

    return all(np.array_equal(bits(first, row), bits(second, row)) for row in range(0, first.shape[0], _COMPARED_ROWS))
