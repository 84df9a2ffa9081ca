"""From what PEFT saved to the terms of one model. Whatever has no place in it is refused."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from logitry.contract.errors import LogitryError
from logitry.models.adapters.peft_config import PeftConfig
from logitry.models.adapters.peft_files import PeftAdapter, SavedModule, plain_name
from logitry.models.adapters.targets import HEAD, ModulePart
from logitry.models.adapters.terms import Adapter, Term
from logitry.models.files.weights import Weights, read_floats
from logitry.models.spec import Tensor

_A, _B, _MAGNITUDES, _TOKENS = "lora_A", "lora_B", "lora_magnitude_vector", "trainable_tokens_delta"
_KINDS = {_A, _B, _MAGNITUDES, _TOKENS, "lora_B.bias", "lora_embedding_A", "lora_embedding_B", "weight", "bias"}
# Parts of a checkpoint that may not be loaded, and that then have no effect.
_OPTIONAL_PARTS = {
    *("vision_tower.head", "vision_tower", "visual", "embed_vision", "multi_modal_projector", "connector"),
    *("audio_tower", "embed_audio", "mtp", "pooler"),
}
_ROWS_AT_ONCE = 4096


def peft_terms(
    saved: PeftAdapter, targets: Sequence[ModulePart], tensors: Sequence[Tensor], weights: Weights
) -> Adapter:
    """`tensors` are all of the model's."""
    shapes = {target.module: target.shape for target in targets}
    modules = saved.modules | dict(_by_expert(saved, shapes))
    _refuse_strays({name: it for name, it in modules.items() if name not in shapes}, shapes, tensors, weights)
    _tie_head(saved.config, modules, targets)
    adapter, changes = Adapter(), dict[str, _Change]()
    for target in (target for target in targets if target.module in modules):
        if target.module not in changes:
            changes[target.module] = _Change(modules[target.module], saved.config, target)
        term = changes[target.module].term(target, weights)
        if term and target.stack:
            adapter.embeddings[target.stack] = term
        elif term:
            adapter.add(target.linear.weight, term)
    if not changes:
        raise LogitryError("it matches no matrix of this model")
    return adapter


class _Change:
    """Of one module, which several Linears may share."""

    def __init__(self, module: SavedModule, config: PeftConfig, target: ModulePart) -> None:
        self._path, self._tensors, (outputs, inputs) = module.path, module.tensors, target.shape
        for kind in module.tensors.keys() - _KINDS:
            raise LogitryError(f"its weight {module.path:.200}.{kind:.100} is of a kind that is not supported")
        # A matrix that was targeted as a parameter has the parameter's name in the patterns.
        path = f"{module.path}.weight" if f"{module.path}.weight".endswith(config.parameters) else module.path
        self._up, self._down = np.zeros((outputs, 0), np.float32), np.zeros((0, inputs), np.float32)
        self._magnitudes = self._added_bias = None
        self._tokens = config.trained_tokens(module.path, outputs) if _TOKENS in module.tensors else []
        self._token_rows = self._floats(_TOKENS, len(self._tokens), inputs) if _TOKENS in module.tensors else None
        self._bias = self._floats("bias", outputs) if "bias" in module.tensors else None
        self._whole = None
        if "weight" in module.tensors:
            whole = self._checked("weight", *(target.shape[::-1] if target.is_transposed else target.shape))
            self._whole = whole.T if target.is_transposed else whole
        if not any(kind.startswith("lora_") for kind in module.tensors):
            return
        rank, scale = config.rank(path), np.float32(config.scale(path))
        if is_table := _A not in module.tensors and "lora_embedding_A" in module.tensors:
            self._up = self._floats("lora_embedding_A", rank, outputs).T * scale
            self._down = self._floats("lora_embedding_B", inputs, rank).T
        else:
            self._up, self._down = self._floats(_B, outputs, rank) * scale, self._floats(_A, rank, inputs)
        if config.is_dora or _MAGNITUDES in module.tensors:
            self._magnitudes = self._floats(_MAGNITUDES, inputs if is_table else outputs)
        if "lora_B.bias" in module.tensors:
            self._added_bias = self._floats("lora_B.bias", outputs) * scale

    def term(self, target: ModulePart, weights: Weights) -> Term | None:
        matrix, rows = target.linear.weight.transposed() if target.is_backwards else target.linear.weight, target.rows
        base = functools.cache(lambda: read_floats(weights, matrix))

        def columns(values: np.ndarray) -> np.ndarray:
            return values if target.columns is None else values[:, target.columns]

        term = Term(self._up[rows], columns(self._down))
        if self._tokens:
            term = self._with_tokens(term, matrix, weights)
        if self._whole is not None and not _are_equal(whole := columns(self._whole[rows]), matrix, weights):
            term = Term(term.applied_to(whole) if term.up.size else whole, None)
        if self._magnitudes is not None and target.stack:  # a table's magnitudes are those of its columns
            changed = term.applied_to(base())
            term = Term(changed * (self._magnitudes / _lengths(changed.T)), None)
        elif self._magnitudes is not None:
            gains = self._magnitudes[rows] / _lengths(term.applied_to(base()))
            term = Term(term.up * gains[:, None], term.down, None if term.down is None else gains)
        if target.is_backwards:
            if term.down is not None and term.gains is None:
                return Term(term.down.T, term.up.T)
            return Term(term.applied_to(base()).T, None)
        bias = np.zeros(len(term.up), np.float32) if self._added_bias is None else self._added_bias[rows]
        if self._bias is not None:
            bias = bias + self._bias[rows] - (read_floats(weights, target.linear.bias) if target.linear.bias else 0)
        return replace(term, bias=bias) if bias.any() else term if term.up.size else None

    def _with_tokens(self, term: Term, table: Tensor, weights: Weights) -> Term:
        """Each trained token is one more rank, which moves its row alone."""
        assert term.down is not None and self._token_rows is not None
        if self._whole is None:
            old = np.concatenate([read_floats(weights, table.rows(token, token + 1)) for token in self._tokens])
        else:
            old = self._whole[self._tokens].astype(np.float32)
        chosen = np.zeros((len(term.up), len(self._tokens)), np.float32)
        chosen[self._tokens, range(len(self._tokens))] = 1
        return Term(np.hstack([term.up, chosen]), np.vstack([term.down, self._token_rows - old]))

    def _floats(self, kind: str, *shape: int) -> np.ndarray:
        return np.asarray(self._checked(kind, *shape), np.float32)

    def _checked(self, kind: str, *shape: int) -> np.ndarray:
        if kind not in self._tensors:
            raise LogitryError(f"its weights lack {self._path:.200}.{kind}")
        if (stored := self._tensors[kind].shape) != shape:
            is_resized = kind == "weight" and stored[1:] == shape[1:]
            cause = "load its folder as the model instead" if is_resized else "it was made for another model"
            raise LogitryError(f"its {self._path:.200}.{kind} has shape {stored}, where {shape} is needed: {cause}")
        return self._tensors[kind]


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(rows, axis=1).clip(1e-30))


def _are_equal(values: np.ndarray, tensor: Tensor, weights: Weights) -> bool:
    """PEFT also saves some weights that it has not trained."""
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(values), _ROWS_AT_ONCE))
    return values.shape == tensor.shape and all(
        np.array_equal(values[part].astype(np.float32), read_floats(weights, tensor.rows(part.start, part.stop)))
        for part in parts
    )


def _refuse_strays(
    strays: Mapping[str, SavedModule], shapes: Mapping[str, object], tensors: Sequence[Tensor], weights: Weights
) -> None:
    unloaded = tuple(f"{part}." for part in _OPTIONAL_PARTS if not any(it.startswith(f"{part}.") for it in shapes))
    others = {plain_name(tensor.name): replace(tensor, views=()) for tensor in tensors} if strays else {}
    for name, module in strays.items():
        for kind, values in () if name.startswith(unloaded) else module.tensors.items():
            if (own := others.get(f"{name}.{kind}")) is None:
                raise LogitryError(
                    f"it changes {module.path!r:.200}, which is not a matrix of this model that an adapter can change. "
                    "It may have been made for another model"
                )
            if not _are_equal(values, own, weights):
                raise LogitryError(
                    f"it replaces {module.path:.200}.{kind}, which cannot differ between the rows of a step: "
                    "load its folder as the model instead"
                )


def _tie_head(config: PeftConfig, modules: dict[str, SavedModule], targets: Sequence[ModulePart]) -> None:
    """A head that is the table of embeddings follows that, unless PEFT trained a copy of the table alone."""
    head = next((target.linear.weight for target in targets if target.module == HEAD), None)
    tables = (modules.get(it.module) for it in reversed(targets) if it.stack and it.linear.weight == head)
    if table := next(tables, None):
        is_copy = table.path.endswith(config.copied) and not config.ties
        shared = {
            kind: it for kind, it in table.tensors.items() if kind == _TOKENS or (kind == "weight" and not is_copy)
        }
        own = modules.get(HEAD)
        if own is None and shared:
            modules[HEAD] = SavedModule(table.path, shared)
        elif own and _TOKENS in shared and _TOKENS not in own.tensors and not own.path.endswith(config.copied):
            modules[HEAD] = SavedModule(own.path, shared | own.tensors)


def _by_expert(saved: PeftAdapter, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, SavedModule]]:
    """PEFT keeps the ranks of all a layer's experts in one pair of matrices, and does not say which of theirs it is."""
    taken = set()
    for module in saved.stacked:
        path, (down, up) = plain_name(module.path), (module.tensors.get(kind, np.zeros(0)) for kind in (_A, _B))
        own = {kind: shapes.get(f"{path}.0.{kind}") for kind in ("gate_up_proj", "gate_proj", "up_proj", "down_proj")}
        if is_split := own["gate_proj"]:
            own = {"gate_up_proj": (2 * is_split[0], is_split[1]), "down_proj": own["down_proj"]}
        fitting = (
            kind
            for kind, shape in own.items()
            if down.ndim == up.ndim == 2 and shape == (len(up), down.shape[1]) and (path, kind) not in taken
            if f"{module.path}.{kind}".endswith(saved.config.parameters)
        )
        kind, count = next(fitting, None), 0
        while f"{path}.{count}.down_proj" in shapes:
            count += 1
        if kind is None or len(down) != up.shape[1] or len(down) % count:
            raise LogitryError(f"its {module.path!r:.200} fits no experts of this model: it was made for another model")
        taken.add((path, kind))
        names = ("gate_proj", "up_proj") if is_split and kind == "gate_up_proj" else (kind,)
        for expert, own_down in enumerate(np.split(down.astype(np.float32), count)):
            for name, own_up in zip(names, np.split(up[:, expert::count], len(names)), strict=True):
                yield f"{path}.{expert}.{name}", SavedModule(f"{module.path}.{kind}", {_A: own_down, _B: own_up})
