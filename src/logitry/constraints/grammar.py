"""Regular expressions, JSON schemas and grammars, matched by llguidance.

Its matchers never raise: one that has failed allows only EOS, which looks like success.
"""

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from llguidance.gbnf_to_lark import gbnf_to_lark

from logitry.backends.controls import NO_ITEM
from logitry.backends.protocol import Guidance
from logitry.constraints import regex
from logitry.constraints.guards import PARSER_LIMITS, brief, check_length, guarded
from logitry.constraints.places import Place, Places
from logitry.constraints.schema import SchemaSource, schema_grammar
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams
from logitry.resources.lru import ByteLimitedCache
from logitry.text.tokenizer import Tokenizer

_CACHE_BYTES = 32 << 20  # for grammars, and again for masks
_MOST_FORCED_BYTES = 256  # that are spelled at once
_LARK_START = re.compile(r"^[ \t]*(%llguidance\b|\??start[ \t]*:)", re.MULTILINE)


class _Grammar(NamedTuple):
    field: str
    digest: bytes
    lark: str
    places: Places | None
    any_spelling: bool  # whether a forced text may be spelled in other ways than the tokenizer's

    @property
    def nbytes(self) -> int:
        return len(self.lark) + (self.places.nbytes if self.places else 0)


class _Mask(NamedTuple):
    words: np.ndarray
    satisfied: bool
    exhausted: bool

    @property
    def nbytes(self) -> int:
        return self.words.nbytes


class _Tokens:
    """Our vocabulary, in the shape that llguidance's TokenizerWrapper asks for."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.vocabulary
        self.eos_token_id = vocabulary.eos_ids[0]
        self.special_token_ids = sorted(vocabulary.special_ids.union(vocabulary.eos_ids))
        self.tokens = vocabulary.pieces
        self.text_pieces = self.tokens.copy()
        for token in self.special_token_ids:
            self.text_pieces[token] = b""
        self._byte_tokens = {piece[0]: token for token, piece in enumerate(self.text_pieces) if len(piece) == 1}
        self._tokenizer = tokenizer
        self._cached_spelling = functools.lru_cache(4096)(self._spelling)

    def __call__(self, forced: bytes) -> list[int]:
        """Where a grammar forces a text, llguidance allows only this spelling of it."""
        return self._cached_spelling(forced[:_MOST_FORCED_BYTES])

    def _spelling(self, forced: bytes) -> list[int]:
        text = forced.decode(errors="ignore")
        [tokens] = self._tokenizer.spell([text], "guided_grammar")
        if b"".join(self.text_pieces[token] for token in tokens if token < len(self.tokens)) == text.encode():
            return tokens
        # The tokenizer normalised the text, or took a part of it for a special token.
        return [self._byte_tokens[byte] for byte in forced if byte in self._byte_tokens]


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokens = _Tokens(tokenizer)
        self.ll_tokenizer = LLTokenizer(TokenizerWrapper(self.tokens))
        self.masks: ByteLimitedCache[_Mask] = ByteLimitedCache(_CACHE_BYTES)
        self._grammars: ByteLimitedCache[_Grammar] = ByteLimitedCache(_CACHE_BYTES)

    def compile(self, field: str, params: SamplingParams, copies: int, any_spelling: bool) -> list["GrammarConstraint"]:
        """Copies of a matcher share a lexer, and fail together when it hits a limit. So each request has its own."""
        source = SchemaSource.of(params) if field == "guided_json" else getattr(params, field)
        digest = hashlib.sha256(f"{field} {any_spelling} {source!r}".encode()).digest()
        grammar = self._grammars.get(digest, lambda: _translated(field, source, any_spelling, digest))
        return [guarded(GrammarConstraint, self, grammar, param=field) for _ in range(copies)]


def _translated(field: str, source: str | SchemaSource, any_spelling: bool, digest: bytes) -> _Grammar:
    places = None
    if isinstance(source, SchemaSource):
        lark = guarded(schema_grammar, source, param=field)
    elif field == "guided_regex":
        pattern = regex.parse(source)
        lark, places = regex.lark(pattern), Places.if_few(pattern)
    else:
        check_length(source, field)
        source = source.removeprefix("\ufeff")
        lark = source if _LARK_START.search(source) else _from_gbnf(source, field)
    return _Grammar(field, digest, lark + '\n%llguidance {"no_forcing": true}' * any_spelling, places, any_spelling)


def _from_gbnf(source: str, field: str) -> str:
    if source.count("::=") > limits.MAX_GBNF_RULES:
        raise InvalidRequest(f"{field} has more than the limit of {limits.MAX_GBNF_RULES} GBNF rules", field)
    try:
        return gbnf_to_lark(source)
    except Exception as error:  # the converter has no narrower class
        message = f"{field} has no Lark rule `start`, and is not valid GBNF: {brief(str(error))}"
        raise InvalidRequest(message, field) from None


class GrammarConstraint:
    trie = None

    def __init__(self, compiler: GrammarCompiler, grammar: _Grammar) -> None:
        self.compiler, self.grammar = compiler, grammar
        definition = LLMatcher.grammar_from_lark(grammar.lark)
        self._origin = LLMatcher(compiler.ll_tokenizer, definition, log_level=0, limits=PARSER_LIMITS)
        if self._origin.is_error():
            raise InvalidRequest(f"{grammar.field} is invalid: {brief(self._origin.get_error())}", grammar.field)
        # A grammar that fails at its first mask is refused, and never reaches the engine.
        words = -(-len(compiler.tokens.tokens) // 32)
        first = Guidance(np.empty((1, words), np.int32), np.empty(1, bool), np.empty(1, bool))
        if failure := self.start().fill(first, 0):
            raise InvalidRequest(failure, grammar.field)

    def start(self) -> "GrammarMatcher":
        places = self.grammar.places
        return GrammarMatcher(self, self._origin.deep_copy(), places.start if places else None)

    def match(self, tokens: Sequence[int], text: bytes) -> int | None:
        whole, length = 0, 0
        for token in tokens:
            piece = self.compiler.tokens.tokens[token]
            if text.startswith(piece, length):
                length += len(piece)
            elif self.compiler.tokens.text_pieces[token]:
                break
            whole += 1
        rest = self.compiler.ll_tokenizer.tokenize_bytes(text[length:])
        matcher = self._origin.deep_copy()
        return NO_ITEM if matcher.consume_tokens([*tokens[:whole], *rest]) and matcher.is_accepting() else None


class GrammarMatcher:
    __slots__ = ("_constraint", "_matcher", "_place")

    def __init__(self, constraint: GrammarConstraint, matcher: LLMatcher, place: Place | None) -> None:
        self._constraint, self._matcher, self._place = constraint, matcher, place

    def copy(self) -> "GrammarMatcher":
        return GrammarMatcher(self._constraint, self._matcher.deep_copy(), self._place)

    def advance(self, token: int) -> None:
        constraint = self._constraint
        taken, places = self._matcher.consume_token(token), constraint.grammar.places
        if places and self._place:
            self._place = places.after(self._place, constraint.compiler.tokens.tokens[token]) if taken else None

    def fill(self, guidance: Guidance, row: int) -> str | None:
        words, masks = guidance.masks[row], self._constraint.compiler.masks
        key = self._place and (self._constraint.grammar.digest, self._place)
        if key and (mask := masks.find(key)):
            words[:], guidance.satisfied[row], guidance.exhausted[row] = mask
            return None
        matcher = self._matcher
        matcher.unsafe_compute_mask_ptr(words.ctypes.data, words.nbytes)
        satisfied = guidance.satisfied[row] = matcher.is_accepting()
        if satisfied:
            eos = self._constraint.compiler.tokens.eos_token_id
            words.view(np.uint8)[eos // 8] &= 255 - (1 << eos % 8)
        exhausted = guidance.exhausted[row] = satisfied and not words.any()
        if not satisfied and matcher.is_stopped():
            words[:] = 0
            return self._failure()
        # The spelling of a forced text depends on the token before it, which is no part of the key.
        if key and (self._constraint.grammar.any_spelling or not matcher.compute_ff_bytes()):
            masks.get(key, lambda: _Mask(words.copy(), satisfied, exhausted))
        return None

    def forced_tokens(self) -> list[int]:
        # Asked again after each token, as the masks would be: a spelling can change with the token before it.
        forced: list[int] = []
        if not self._constraint.grammar.any_spelling and (upcoming := self._matcher.compute_ff_tokens()):
            ahead = self._matcher.deep_copy()
            while upcoming and len(forced) < _MOST_FORCED_BYTES and ahead.consume_token(upcoming[0]):
                forced.append(upcoming[0])
                upcoming = ahead.compute_ff_tokens()
        return forced

    def _failure(self) -> str:
        field, problem = self._constraint.grammar.field, brief(self._matcher.get_error())
        if not problem or "NoExtension" in problem:
            return f"{field} allows no token of the vocabulary at this point"
        return f"{field} is too complex, and hit a limit: {problem}"
