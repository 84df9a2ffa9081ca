"""A GGUF file as a checkpoint."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models import families
from logitry.models.checkpoint import Checkpoint
from logitry.models.config import Config
from logitry.models.files.gguf_files import GgufFile, find_gguf
from logitry.models.files.gguf_weights import GgufWeights
from logitry.models.files.projector_weights import ProjectorWeights
from logitry.models.files.weights import Weights, read_floats
from logitry.models.gguf.architectures import ARCHITECTURES, config_values
from logitry.models.gguf.attention import with_slower_ropes, with_stored_attention
from logitry.models.gguf.binding import bound_to
from logitry.models.gguf.metadata import end_tokens, token_id
from logitry.models.gguf.pooling import as_pooling, bound_bert
from logitry.models.gguf.projector import Projector, open_projector
from logitry.models.gguf.sampling import generation_config
from logitry.models.gguf.settings import Settings
from logitry.models.gguf.tensors import Tensors
from logitry.models.readout import Readout
from logitry.models.spec import Attention, Model, Tensor, find_all

_DIVISORS, _SHORT, _LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
_NEVER_USED = "dec.blk.0.cross_attn_rel_b.weight"  # the first T5 checkpoints have it


@dataclass(frozen=True, kw_only=True)
class GgufCheckpoint(Checkpoint):
    model: Model
    file: GgufFile
    paired: dict[str, int]  # as in GgufWeights
    rope_divisors: Tensor | None
    projector: Projector | None

    def image_settings(self) -> Mapping[str, Any]:
        return self.projector.image_settings if self.projector else {}

    def _fetch_stored(self) -> tuple[Model, Weights]:
        found = self.file.fetch(), self.paired
        weights = ProjectorWeights(*found, self.projector.file) if self.projector else GgufWeights(*found)
        if self.rope_divisors:
            return with_slower_ropes(self.model, read_floats(weights, self.rope_divisors)), weights
        return self.model, weights


def open_gguf(
    name: str | os.PathLike[str],
    revision: str | None,
    dummy: bool,
    model_impl: str,
    max_model_len: int | None,
    mmproj: str | None = None,
) -> GgufCheckpoint:
    if model_impl == "transformers":
        raise InvalidRequest(
            "a GGUF file runs on Logitry's model code, not with model_impl='transformers'", "model_impl"
        )
    file = find_gguf(name, revision)
    metadata = file.headers[0].metadata
    try:
        stored, entries = _architecture(metadata), file.entries
        architecture, settings = ARCHITECTURES[stored], Settings(stored, metadata, entries)
        config = Config(values := config_values(architecture, settings), max_model_len)
        described = families.describe(config)
        found = open_projector(file, values, settings, mmproj, max_model_len)
        projector = found if isinstance(found, Projector) else None
        described = replace(projector.model, vision=None) if projector else described.blinded(found)
        tensors, described = Tensors(entries), with_stored_attention(described, stored, settings)
        model = bound_bert(tensors, described) if described.pooled else bound_to(tensors, described)
        pooling, readout = as_pooling(tensors, settings, model)
        _refuse_unused_tensors(model, readout, entries, settings)
        is_long = (max_model_len or 0) > settings.original_context
    except LogitryError as error:
        raise LogitryError(f"cannot load {file.label}: {str(error).replace('config.json', 'its metadata')}") from None
    for key in settings.unknown_keys():
        config.note(f"The GGUF file's key {key!r:.100} is unknown, and is ignored.")
    divisors = next((each for each in (_DIVISORS, _LONG if is_long else _SHORT) if each in entries), None)
    return GgufCheckpoint(
        folder=None,
        metadata=metadata,
        model=replace(pooling, vision=projector.model.vision) if projector and not readout else pooling,
        projector=projector,
        described=described,
        readout=readout,
        is_dummy=dummy,
        generation_config=generation_config(metadata, model.vocab_size),
        bos_id=bos if (bos := token_id(metadata, "bos")) in range(model.vocab_size) else None,
        eos_ids=tuple(token for token in end_tokens(metadata) if token < model.vocab_size),
        notes=tuple(config.notes),
        file=file,
        paired=_paired(model) if architecture.pairs_rotations else {},
        rope_divisors=Tensor(divisors, entries[divisors].shape) if divisors else None,
    )


def _architecture(metadata: dict[str, Any]) -> str:
    architecture, kind = metadata.get("general.architecture"), metadata.get("general.type")
    if kind == "adapter":
        raise LogitryError(
            "it is a LoRA adapter, not a model: load its base model, and add it with --adapter or add_adapter"
        )
    if kind == "mmproj" or architecture == "clip":
        raise LogitryError(
            "it is a projector (mmproj) for images or audio: give the language model's file, beside which it is found"
        )
    if kind == "imatrix":
        raise LogitryError("it is an importance matrix for quantising, not a model")
    if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
        raise LogitryError(
            f"the architecture {architecture!r:.100} is not supported in GGUF; these are: {', '.join(ARCHITECTURES)}"
        )
    if metadata.get(f"{architecture}.attention.causal") is False and architecture != "bert":
        raise LogitryError("its attention is not causal, which is not implemented for this architecture")
    if "prism.hadamard.version" in metadata:
        raise LogitryError("its weights are stored rotated (prism.hadamard), which is not implemented")
    return architecture


def _refuse_unused_tensors(model: Model, readout: Readout | None, stored: Iterable[str], settings: Settings) -> None:
    """One that we left out would change the results. A layer that shares another's KV may still carry its own."""
    used = {*(tensor.name for tensor in find_all(Tensor, (model, readout))), _DIVISORS, _SHORT, _LONG, _NEVER_USED}
    sharers = [op.query.weight.name.partition("attn_")[0] for op in find_all(Attention, model) if not op.key]
    drafting = (f"blk.{layer}." for layer in range(len(settings.layers), settings.size("block_count")))
    idle = (*drafting, *(f"{layer}attn_{part}" for layer in sharers for part in "kv"))
    for name in stored:
        if name not in used and not name.startswith(idle):
            raise LogitryError(f"its tensor {name!r:.100} is not implemented for this architecture")


def _paired(model: Model) -> dict[str, int]:
    attentions = find_all(Attention, model)
    return {tensor.name: op.head_width for op in attentions for tensor in find_all(Tensor, (op.query, op.key))}
