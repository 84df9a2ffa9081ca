"""config.json as a family reads it. It remembers which keys were asked for, so that no other passes in silence."""

import fnmatch
import functools
import re
from collections.abc import Mapping
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import LogitryError
from logitry.models.generation_settings import GENERATION_KEYS

# Keys that change no result in any family: labels and training settings.
_BOOKKEEPING = re.compile(
    r"""
      _.* | .*_(token_id|token_index|version|dropout|pdrop|implementation) | (output|summary|unsloth|router_aux)_.*
    | model_type | architectures | auto_map | (torch_)?dtype | use_cache | return_dict | torchscript | use_bfloat16
    | initializer_range | pretraining_tp | gradient_checkpointing | router_jitter_noise | chunk_size_feed_forward
    | use_flash_att(n|ention)(_?2)? | id2label | label2id | problem_type | task_specific_params | tokenizer_class
    | transformers\.js_config | is_llama_config | is_decoder | max_(sequence_|seq_)?len(gth)? | seq_length
    | num_logits_to_keep | .*_in_fp32 | pad_vocab_size_multiple | max_window_layers | (use_)?mm_.* | .*_penalty
    | quantization_config  # which has a reader of its own
    """,
    re.VERBOSE,
)
# An unknown key with such a name is taken to change the arithmetic. People also keep notes of their own in the file.
_ARITHMETIC = re.compile(
    r"att(n|ention)|rop(e|ary)|alibi|norm|scal(e|ing|ar)|multipl|factor|bias|window|expert|moe|rout|logit|softcap|clip"
    r"|head|layer|mlp|ffn|hidden|residual|embed|activation|_act\b|gat(e|ing)|qk|kv|quant|causal|position|sink|conv\b"
)


class Config:
    def __init__(
        self, values: Any, max_model_len: int | None = None, path: str = "", file: str = "config.json"
    ) -> None:
        if not isinstance(values, Mapping):
            raise checks.refusal(path.rstrip("."), "an object", values)
        self.max_model_len = max_model_len  # the option, on which LongRoPE depends
        self.max_positions: int | None = None  # where the rope's scaling overrules max_position_embeddings
        self.notes: dict[str, None] = {}  # what the user should be told, in order
        self._values, self._path, self._file = values, path, file
        self._defaults: dict[str, Any] = {}
        self._known: set[str] = set()
        self._nested: list[Config] = []

    def assume(self, **defaults: Any) -> None:
        """Values for keys that are left out. Earlier assumptions stand, so a family can build on another."""
        self._defaults = defaults | self._defaults

    def ignore(self, *keys: str) -> None:
        """Keys that this family's checkpoints carry, and that change nothing in it. A * stands for any text."""
        self._known.update(key for pattern in keys for key in fnmatch.filter(self._values, pattern))

    def require(self, key: str, *implemented: Any) -> None:
        if (value := self.get(key)) is not None and value not in implemented:
            raise LogitryError(f"{self._file} sets {self._path}{key} to {value!r:.200}, which is not implemented")

    def get(self, key: str, fallback: Any = None) -> Any:
        """`fallback` also stands for an explicit null, which overrules an assumption."""
        self._known.add(key)
        value = self._values.get(key, self._defaults.get(key))
        return fallback if value is None else value

    def size(self, key: str, fallback: int | None = None) -> int:
        return checks.integer(self._path + key, self.get(key, fallback), low=1)

    def count(self, key: str) -> int:
        """0 where it is unset."""
        return checks.integer(self._path + key, self.get(key, 0), low=0)

    def positive(self, key: str, fallback: float | None = None) -> float:
        return checks.number(self._path + key, self.get(key, fallback), 1e-30, 1e30)

    def amount(self, key: str) -> float:
        """0 where it is unset."""
        return checks.number(self._path + key, self.get(key, 0), 0, 1e30)

    def flag(self, key: str) -> bool:
        return bool(self.get(key))

    def listed(self, key: str, length: int, fallback: list[Any] | None = None) -> list[Any]:
        items = checks.listed(self._path + key, self.get(key) or fallback)
        if len(items) != length:
            raise checks.refusal(self._path + key, f"a list of {length} entries", items)
        return items

    def nested(self, key: str, values: Any) -> "Config":
        inner = Config(values, self.max_model_len, f"{self._path}{key}.", self._file)
        inner.notes = self.notes
        self._nested.append(inner)
        return inner

    def text_model(self) -> "Config":
        """The text model's part of a multimodal config. The rest concerns images, or encoders that never run."""
        text = self.nested("text_config", self.get("text_config", {}))
        is_tied = self.get("tie_word_embeddings", True) or text.flag("tie_word_embeddings")
        text._values = {**text._values, "tie_word_embeddings": is_tied}
        self.ignore("*")
        return text

    @functools.cached_property
    def vision_model(self) -> "Config":
        """Its keys are checked apart from the others, since one that is refused costs the model only its images."""
        vision = Config(self.get("vision_config"), path="vision_config.")
        vision.notes = self.notes
        vision.ignore("tie_word_embeddings")  # older releases of transformers wrote it into every config
        return vision

    def refuse_unknown_keys(self, otherwise: str = ", or try model_impl='transformers'") -> None:
        for key in ("is_encoder_decoder", "add_cross_attention", "pruned_heads"):
            if key not in self._known:
                self.require(key, False, {})
        self.require("is_causal", True)
        for key, value in self._values.items():
            if key in self._known or key in GENERATION_KEYS or value is None or _BOOKKEEPING.fullmatch(key):
                continue
            name = self._path.removeprefix("text_config.") + key
            if value and _ARITHMETIC.search(name.lower()):
                raise LogitryError(
                    f"config.json sets {self._path + key!r:.100} to {value!r:.200}, which is unknown for this family "
                    f"and may change its arithmetic: delete the key if it does not{otherwise}"
                )
            if value:
                self.note(f"config.json's key {self._path + key!r:.100} is unknown, and is ignored.")
        for inner in self._nested:
            inner.refuse_unknown_keys(otherwise)

    def note(self, message: str) -> None:
        self.notes[message] = None
