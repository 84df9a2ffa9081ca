"""What the small files beside tokenizer.json say: the tokenizer's class, and its special and added tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from logitry.contract.errors import LogitryError
from logitry.models.files.hub import read_json
from logitry.text.tokenizers.classes import tokenizer_class

_USUAL_NAMES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerConfig:
    """tokenizer_config.json. If that has no `added_tokens_decoder`, two older files complete it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.settings = read_json(folder / "tokenizer_config.json")
        self.tokenizer_class = tokenizer_class(read_json(folder / "config.json"), self.settings)
        self._token_map = read_json(folder / "special_tokens_map.json")
        self._is_old = "added_tokens_decoder" not in self.settings
        self._in_force = [self.settings, self._token_map] if self._is_old else [self.settings]

    def named_tokens(self) -> dict[str, str]:
        """`bos_token`, `eos_token` and the like, with their texts."""
        return {name: token.content for name, token in self._named([self._token_map, *self._in_force]).items()}

    def special_tokens(self) -> list[AddedToken]:
        """In the order in which those that the tokenizer lacks get their ids."""
        keys = ("extra_special_tokens", "additional_special_tokens")
        lists = (file.get(key) for file in self._in_force for key in keys)
        unnamed = next((listed for listed in lists if listed and isinstance(listed, list)), [])
        return [*self._named(self._in_force).values(), *(self._token(entry, special=True) for entry in unnamed)]

    def added_tokens(self, stored: Mapping[int, AddedToken]) -> list[AddedToken]:
        """These files' added tokens together with those `stored` in tokenizer.json, by rising id."""
        named = {token.content for token in self._named(self._in_force).values()}
        if self._is_old:
            special = {token.content for token in self.special_tokens()}
            texts = self._by_id({index: text for text, index in self._old_ids().items()}, "added_tokens.json")
            tokens = {index: AddedToken(text, special=text in special) for index, text in texts.items()} | dict(stored)
        else:
            entries = self._by_id(self.settings["added_tokens_decoder"], "added_tokens_decoder")
            tokens = dict(stored) | {index: self._token(entry) for index, entry in entries.items()}
        for token in tokens.values():
            token.special |= token.content in named
        return [tokens[index] for index in sorted(tokens)]

    def _named(self, files: list[dict[str, Any]]) -> dict[str, AddedToken]:
        """A later file overrides an earlier one."""
        given: dict[str, Any] = dict.fromkeys(_USUAL_NAMES)
        given |= self.tokenizer_class.default_tokens if self.tokenizer_class else {}
        for file in files:
            given |= {name: entry for name, entry in file.items() if name.endswith("_token")}
            for key in ("model_specific_special_tokens", "extra_special_tokens"):
                given |= file[key] if isinstance(file.get(key), dict) else {}
        return {
            name: self._token(entry, special=True) for name, entry in given.items() if isinstance(entry, str | dict)
        }

    def _old_ids(self) -> dict[str, str]:
        return {text: str(index) for text, index in read_json(self._folder / "added_tokens.json").items()}

    def _by_id(self, entries: Any, name: str) -> dict[int, Any]:
        if not isinstance(entries, dict) or not all(map(str.isdecimal, entries)):
            raise LogitryError(f"{name} in {self._folder} must pair each token with a whole number, its id")
        return {int(index): entry for index, entry in entries.items()}

    def _token(self, entry: Any, **forced: bool) -> AddedToken:
        fields = entry if isinstance(entry, dict) else {"content": entry}
        if not isinstance(fields.get("content"), str):
            raise LogitryError(f"a token in the tokenizer files of {self._folder} has no text: {entry!r:.80}")
        return AddedToken(fields["content"], **{flag: bool(fields[flag]) for flag in _FLAGS if flag in fields} | forced)
