"""A model's tokenizer.json, read as transformers reads it."""

import codecs
import json
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models import Checkpoint
from logitry.models.files.hub import read_json
from logitry.text.vocabulary import Vocabulary

_CHARACTERS_PER_TOKEN = 8  # more than in any ordinary text
_CUT_TOKENS = 64  # more than cutting a text in mid-word can add to it

# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {byte: byte for byte in _PRINTABLE} | dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer:
    """A model may come with no tokenizer. Then every id is known and adds nothing to a text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        size, path = checkpoint.vocab_size, checkpoint.folder / "tokenizer.json"
        expected = path.exists() if checkpoint.is_dummy else any(checkpoint.folder.glob("tokenizer*"))
        self._loaded = _load(path) if expected else None
        if self._loaded is None:
            self.vocabulary = Vocabulary([b""] * size, np.ones(size, bool), (), checkpoint.eos_ids)
        else:
            self.vocabulary = _vocabulary(self._loaded, checkpoint)

    def require(self, param: str) -> tokenizers.Tokenizer:
        """Refuse `param` if there is no tokenizer to serve it."""
        if self._loaded is None:
            raise InvalidRequest(f"text in {param} needs a tokenizer, and this model has no tokenizer.json", param)
        return self._loaded

    def encode(self, text: str, add_special_tokens: bool = True, param: str = "prompt") -> list[int]:
        return _encoded(self.require(param), [text], add_special_tokens)[0]

    def plainly_exceeds(self, text: str, limit: int, param: str) -> bool:
        """Whether a mere beginning of the text has over `limit` tokens. The time depends on the limit alone."""
        length = _CHARACTERS_PER_TOKEN * (limit + _CUT_TOKENS)
        while length < len(text):
            if len(self.encode(text[:length], False, param)) > limit + _CUT_TOKENS:
                return True
            length *= 2
        return False

    def spell(self, texts: Sequence[str], param: str) -> list[list[int]]:
        """Each text as it would stand in an output: with no BOS and no added space."""
        self.require(param)
        return _encoded(self._unspaced, texts, False)

    def decode(self, ids: list[int]) -> str:
        return "" if self._loaded is None else self._loaded.decode(ids, skip_special_tokens=False)

    @cached_property
    def _unspaced(self) -> tokenizers.Tokenizer:
        loaded = self.require("prompt")
        if b"".join(self.vocabulary.pieces[token] for token in self.encode("a", False)) == b"a":
            return loaded
        stages = json.loads(loaded.to_str())
        for stage in ("normalizer", "pre_tokenizer"):
            stages[stage] = _without_added_space(stages[stage])
        return tokenizers.Tokenizer.from_str(json.dumps(stages))


def tokenizer_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")


def named_tokens(config: dict[str, Any]) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like, with their texts."""
    given = {name: value.get("content") if isinstance(value, dict) else value for name, value in config.items()}
    return {name: text for name, text in given.items() if name.endswith("_token") and isinstance(text, str)}


def _load(path: Path) -> tokenizers.Tokenizer:
    try:
        loaded = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library has no narrower class
        raise LogitryError(f"cannot read {path}: {error}") from None
    loaded.no_truncation()
    loaded.no_padding()
    return loaded


def _encoded(tokenizer: tokenizers.Tokenizer, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
    """Of the library's calls, only those on a batch release the GIL."""
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=add_special_tokens)]


def _vocabulary(loaded: tokenizers.Tokenizer, checkpoint: Checkpoint) -> Vocabulary:
    size = checkpoint.vocab_size
    spellings = list(map(loaded.id_to_token, range(size)))
    to_bytes = _piece_reader(loaded)
    pieces = [to_bytes(spelling) if spelling else b"" for spelling in spellings]
    added = {token: entry for token, entry in loaded.get_added_tokens_decoder().items() if token < size}
    if to_bytes is _byte_level_piece:
        for token, entry in added.items():
            pieces[token] = entry.content.encode()
    ids = {name: loaded.token_to_id(text) for name, text in named_tokens(tokenizer_config(checkpoint.folder)).items()}
    named = {name: token for name, token in ids.items() if token is not None and token < size}
    special_ids = {token for token, entry in added.items() if entry.special} | set(named.values())
    eos_ids = [*checkpoint.eos_ids, *([named["eos_token"]] if "eos_token" in named else [])]
    return Vocabulary(pieces, np.array([spelling is not None for spelling in spellings]), special_ids, eos_ids)


def _piece_reader(loaded: tokenizers.Tokenizer) -> Callable[[str], bytes]:
    decoder = json.loads(loaded.decoder.__getstate__()) if loaded.decoder else {"type": None}
    kinds = [stage["type"] for stage in decoder.get("decoders", [decoder])]
    if "ByteLevel" in kinds:
        return _byte_level_piece
    if {"ByteFallback", "Metaspace", "Replace"}.intersection(kinds):
        return _sentencepiece_piece
    raise LogitryError(f"tokenizer.json has the decoder {kinds}; only byte-level and SentencePiece ones are supported")


def _byte_level_piece(spelling: str) -> bytes:
    try:
        return codecs.charmap_encode(spelling, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:
        return spelling.encode()


def _sentencepiece_piece(spelling: str) -> bytes:
    fallback = _FALLBACK_BYTE.fullmatch(spelling)
    return bytes.fromhex(fallback[1]) if fallback else spelling.replace("▁", " ").encode()


def _without_added_space(stage: Any) -> Any:
    if isinstance(stage, list):
        return [kept for part in stage if (kept := _without_added_space(part)) is not None]
    if not isinstance(stage, dict):
        return stage
    if stage.get("type") == "Prepend":
        return None
    switched_off = {"add_prefix_space": False, "prepend_scheme": "never"}
    return {key: switched_off.get(key, _without_added_space(value)) for key, value in stage.items()}
