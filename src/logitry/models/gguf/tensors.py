"""The smallest parts of a spec, with a GGUF file's tensors in them. A path is a name without `.weight` or `.bias`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import GgufEntry
from logitry.models.spec import Embedding, Linear, Norm, Tensor

Place = tuple[int, int] | None  # an expert's index, and the number of experts


class Tensors:
    def __init__(self, entries: Mapping[str, GgufEntry]) -> None:
        self._entries = entries

    def holds(self, path: str) -> bool:
        return f"{path}.weight" in self._entries

    def first_held(self, *paths: str) -> str:
        return next(filter(self.holds, paths), paths[0])

    def named(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self._entries:
            raise LogitryError(f"it holds no tensor {name}")
        if shape not in ((entry := self._entries[name]).shape, (1, *entry.shape)):
            raise LogitryError(f"its tensor {name} has shape {entry.shape}, but its metadata implies {shape}")
        return Tensor(name, shape, stored_type=entry.stored_type)

    def linear(self, linear: Linear, path: str, place: Place = None) -> Linear:
        return self.fused([linear], path, place)[0]

    def fused(self, linears: Sequence[Linear], path: str, place: Place = None) -> list[Linear]:
        """Linears that follow one another in one tensor."""
        sizes, stacked = [linear.outputs for linear in linears], place[1:] if place else ()
        weight = self.named(f"{path}.weight", (*stacked, sum(sizes), linears[0].inputs))
        is_biased = linears[0].bias or f"{path}.bias" in self._entries
        bias = self.named(f"{path}.bias", weight.stored_shape[:-1]) if is_biased else None
        whole = Linear(weight.at(place[0]), bias and bias.at(place[0])) if place else Linear(weight, bias)
        parts = whole.split(*sizes) if len(sizes) > 1 else [whole]
        return [replace(part, scale=linear.scale) for linear, part in zip(linears, parts, strict=True)]

    def table(self, embedding: Embedding, path: str) -> Embedding:
        return replace(embedding, table=self.named(f"{path}.weight", embedding.table.shape))

    def norm(self, norm: Norm, path: str, ending: str = "weight") -> Norm:
        """The stored weight includes the offset."""
        weight = norm.weight and self.named(f"{path}.{ending}", norm.weight.shape)
        bias = norm.bias and self.named(f"{path}.bias", norm.bias.shape)
        return replace(norm, weight=weight, bias=bias, offset=0.0)
