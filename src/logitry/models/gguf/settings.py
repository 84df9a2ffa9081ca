"""The metadata of a file's architecture. It remembers which keys were asked for, so that no other passes in silence."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import GgufEntry
from logitry.models.parts import MOST_LAYERS

_ORIGINAL = "rope.scaling.original_context_length"
# The tensors' shapes repeat the first two. The rest concern training or images.
_NO_EFFECT = (
    *("vocab_size", "attention.value_length", "rope.scaling.finetuned", "rope.dimension_sections"),
    *("n_deepstack_layers", "vision.*"),
)


class Settings:
    def __init__(self, architecture: str, metadata: Mapping[str, Any], entries: Mapping[str, GgufEntry]) -> None:
        self._prefix, self._entries = f"{architecture}.", entries
        self._values = {
            key.removeprefix(self._prefix): value for key, value in metadata.items() if key.startswith(self._prefix)
        }
        self._known: set[str] = set()
        self.ignore(*_NO_EFFECT)

    @property
    def layers(self) -> range:
        """Without those at the end that draft further tokens."""
        total = checks.integer(self._prefix + "block_count", self.get("block_count"), 1, MOST_LAYERS)
        drafting = self.get("nextn_predict_layers", 0)
        return range(total - checks.integer(self._prefix + "nextn_predict_layers", drafting, 0, total - 1))

    @property
    def head_width(self) -> int:
        return self.size("attention.key_length", self.size("embedding_length") // self.size("attention.head_count"))

    @property
    def hybrid_kv_heads(self) -> Any:
        """A layer with no attention is listed with none."""
        return max(self.by_layer("attention.head_count_kv"), key=bool)

    @property
    def original_context(self) -> int:
        return self.size(_ORIGINAL if self.get(_ORIGINAL) else "context_length")

    def get(self, key: str, fallback: Any = None) -> Any:
        self._known.add(key)
        return self._values.get(key, fallback)

    def size(self, key: str, fallback: int | None = None) -> int:
        return checks.integer(self._prefix + key, self.get(key, fallback), low=1)

    def require(self, key: str, implemented: Any) -> None:
        if (value := self.get(key, implemented)) != implemented:
            raise LogitryError(f"it sets {self._prefix}{key} to {value!r:.100}, which is not implemented")

    def by_layer(self, key: str) -> list[Any]:
        """Such a key holds one value for all layers, or one for each."""
        value = self.get(key)
        return value if isinstance(value, list) and value else [value for _ in self.layers]

    def renamed(self, **keys: str) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, key in keys.items() if (value := self.get(key)) is not None}

    def ignore(self, *patterns: str) -> None:
        self._known.update(key for pattern in patterns for key in fnmatch.filter(self._values, pattern))

    def unknown_keys(self) -> list[str]:
        return [self._prefix + key for key, value in self._values.items() if value and key not in self._known]

    def layers_holding(self, tensor: str) -> list[int]:
        return [layer for layer in self.layers if self.holds(f"blk.{layer}.{tensor}")]

    def holds(self, tensor: str) -> bool:
        return tensor in self._entries

    def shape(self, tensor: str) -> tuple[int, ...]:
        if tensor not in self._entries:
            raise LogitryError(f"it holds no tensor {tensor}")
        return self._entries[tensor].shape
