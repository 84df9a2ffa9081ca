"""From a request's guided_* field to its constraint. This runs on the caller's thread, never on the engine's."""

import hashlib
import json
import threading
import weakref
from typing import TYPE_CHECKING, Any

from logitry.constraints.protocol import Constraint
from logitry.constraints.trie import TrieConstraint, index_items
from logitry.constraints.workers import WORKERS
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams, constraint_field
from logitry.resources.lru import ByteLimitedCache
from logitry.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from logitry.constraints.grammar import GrammarCompiler

_CHOICE_CACHE_BYTES = 64 << 20


class ConstraintCompiler:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._catalogs: dict[str, TrieConstraint] = {}
        self._choices: ByteLimitedCache[TrieConstraint] = ByteLimitedCache(_CHOICE_CACHE_BYTES)
        self._grammars: GrammarCompiler | None = None
        self._grammars_lock = threading.Lock()
        self.close = weakref.finalize(self, WORKERS.hold())

    def compile(self, params: SamplingParams, prompts: int) -> list[Constraint | None]:
        """One constraint for each prompt."""
        field = constraint_field(params)
        if field is None:
            return [None] * prompts
        if not self._tokenizer.vocabulary.eos_ids:
            raise InvalidRequest(f"{field} needs an EOS token to end with, and this model names none", field)
        value = getattr(params, field)
        if field == "guided_catalog":
            return [self._catalog(value, field)] * prompts
        if field == "guided_choice":
            digest = hashlib.sha256(json.dumps(value).encode()).digest()
            return [self._choices.get(digest, lambda: index_items(value, self._tokenizer, field))] * prompts
        # A ban may hit the usual spelling of a text that the grammar forces. Then every spelling must stay open.
        has_bans = params.allowed_token_ids or params.bad_words or params.no_repeat_ngram_size or params.stop_token_ids
        return [self._grammar_compiler(field).compile(field, params, prompts, any_spelling=bool(has_bans))] * prompts

    def add_catalog(self, name: str, items: Any) -> None:
        checks.text("name", name)
        self._catalogs[name] = index_items(items, self._tokenizer, "items")

    def remove_catalog(self, name: str) -> None:
        self._catalog(checks.text("name", name), "name")
        self._catalogs.pop(name, None)

    def _catalog(self, name: str, param: str) -> TrieConstraint:
        if (catalog := self._catalogs.get(name)) is None:
            known = ", ".join(map(repr, sorted(self._catalogs)[:20])) or "none"
            raise InvalidRequest(f"{param} {name[:100]!r} is not a known catalog; those added are: {known}", param)
        return catalog

    def _grammar_compiler(self, field: str) -> "GrammarCompiler":
        """Slow to build, so the first grammar pays for it and no plain request does."""
        self._tokenizer.require(field)
        with self._grammars_lock:
            if self._grammars is None:
                from logitry.constraints.grammar import GrammarCompiler

                self._grammars = GrammarCompiler(self._tokenizer)
            return self._grammars
