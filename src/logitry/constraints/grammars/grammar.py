"""Regular expressions, JSON schemas and grammars, matched by llguidance.

Its matchers never raise: one that has failed allows only EOS, which looks like success.
Copies of a matcher share its lexer, whose states pile up, and all of them fail when that hits a limit.
They also take turns at it, so rows whose masks are computed together are dealt out to *lanes*, each with a lexer.
"""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from llguidance import LLExecutor, LLMatcher, LLTokenizer, TokenizerWrapper

from logitry.constraints.grammars.forcing import NO_FORCING, forces_a_long_stretch
from logitry.constraints.grammars.tokens import MOST_FORCED_BYTES, GrammarTokens
from logitry.constraints.grammars.translation import Grammar, Source, TokenNames, refusal, translated
from logitry.constraints.grammars.workers import WORKERS
from logitry.constraints.guards import brief, new_matcher
from logitry.constraints.protocol import Found
from logitry.constraints.regexes.places import Place
from logitry.constraints.schema import SchemaSource
from logitry.contract.arrays import clear_bit
from logitry.contract.errors import InvalidRequest
from logitry.contract.masks import Masks
from logitry.contract.params import SamplingParams
from logitry.contract.tenants import acting_for, current_tenant
from logitry.resources.lru import ByteLimitedCache
from logitry.resources.machine import usable_cores
from logitry.text.tokenizers.tokenizer import Tokenizer

_CACHE_BYTES = 32 << 20  # for grammars, and again for masks
_MOST_MASK_THREADS = 16
_UNFORCED = -1  # the lane of the rows that have met a long forced stretch
_FORCED_IN_VAIN = re.compile(r"forced bytes: got '(.+?)';")

_History = tuple["_History", int] | None  # the earlier tokens, and the last


class _Mask(NamedTuple):
    words: np.ndarray
    satisfied: bool
    exhausted: bool

    @property
    def nbytes(self) -> int:
        return self.words.nbytes


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, has_markers: bool = False) -> None:
        self.tokens = GrammarTokens(tokenizer, has_markers)
        self.ll_tokenizer = LLTokenizer(TokenizerWrapper(self.tokens))
        self._opens_with_space = bool(tokenizer.opening_space)
        self.masks: ByteLimitedCache[_Mask] = ByteLimitedCache(_CACHE_BYTES)
        self._grammars: ByteLimitedCache[Grammar] = ByteLimitedCache(_CACHE_BYTES)

    @functools.cached_property
    def threads(self) -> int:
        return min(usable_cores(), _MOST_MASK_THREADS)

    @functools.cached_property
    def executor(self) -> LLExecutor:
        return LLExecutor(self.threads)

    def compile(self, field: str, params: SamplingParams, prompts: int, any_spelling: bool) -> "GrammarConstraint":
        text = SchemaSource.of(params) if field == "guided_json" else getattr(params, field)
        source = Source(field, text, any_spelling, self._opens_with_space)
        self.tokens.has_tenants |= bool(current_tenant())
        # With the tenant, since masks are looked up on the engine's thread, which acts for none.
        digest = hashlib.sha256(repr((current_tenant(), source)).encode()).digest()
        names = self.tokens.names if source.field == "guided_grammar" or self.tokens.first_marker else TokenNames()
        grammar = self._grammars.get(digest, lambda: WORKERS.run(translated, source, names, param=source.field))
        if not grammar.is_quick:  # so its first lexer must last for all the prompts
            grammar = grammar._replace(allowance=grammar.allowance._replace(states=grammar.allowance.states * prompts))
        return GrammarConstraint(self, grammar, source, digest)


def _forbid(words: np.ndarray, tokens: list[int]) -> np.ndarray:
    for token in tokens:
        clear_bit(words, token)
    return words


def _lexer_gave_out(matcher: LLMatcher) -> bool:
    return matcher.get_error().startswith("lexer error")


class GrammarConstraint:
    """Serves the prompts of one call and no other, so no lexer is left worn by an earlier request."""

    trie, has_required_strings = None, False

    def __init__(self, compiler: GrammarCompiler, grammar: Grammar, source: Source, digest: bytes) -> None:
        self.compiler, self.grammar, self.digest = compiler, grammar, digest
        self.field, self.tenant = source.field, current_tenant()
        self.may_end_line = isinstance(source.text, SchemaSource) and source.text.may_end_line
        self._origins, self._dealt = {0: self._compiled(0)}, 0
        if self._origins[0].is_error():
            raise refusal(self.field, self._origins[0].get_error())
        self._check_start()

    def _check_start(self) -> None:
        """A grammar that fails at its first mask is refused, and so is one that begins with what no token spells."""
        matcher, masks = self.start(), Masks.of_one_row(self.compiler.tokens.words)
        if not (failure := matcher.fill(masks, 0)) and self.compiler.tokens.spare_bytes:
            for token in matcher.forced_tokens():
                matcher.advance(token)
            failure = matcher.fill(masks, 0)
        if failure:
            raise InvalidRequest(failure, self.field)

    def _compiled(self, lane: int) -> LLMatcher:
        lark = self.grammar.lark + NO_FORCING * (lane == _UNFORCED)
        return new_matcher(self.compiler.ll_tokenizer, lark, self.grammar.allowance)

    def start(self) -> "GrammarMatcher":
        places = self.grammar.places
        return GrammarMatcher(self, self._origins[0].deep_copy(), None, places.start if places else None)

    def next_lane(self) -> int:
        self._dealt += 1
        return (self._dealt - 1) % self.compiler.threads if self.grammar.is_quick else 0

    def replay(self, tokens: list[int], then: Callable[[LLMatcher], object], lane: int = 0) -> LLMatcher:
        """A matcher that has taken the tokens and one action more. A lexer that gives out is replaced, once."""

        def attempt() -> LLMatcher:
            if lane not in self._origins:
                self._origins[lane] = self._compiled(lane)
            matcher = self._origins[lane].deep_copy()
            matcher.consume_tokens(tokens)
            then(matcher)
            return matcher

        if _lexer_gave_out(matcher := attempt()) and self.grammar.is_quick:
            self._origins[lane] = self._compiled(lane)
            return attempt()
        return matcher

    def match(self, tokens: Sequence[int], text: bytes) -> int | None:
        whole, rest = self.spelling(tokens, text)
        return 0 if self.replay([*whole, *rest], LLMatcher.is_accepting).is_accepting() else None

    def found(self, node: int) -> Found:
        return Found()

    def spelling(self, tokens: Sequence[int], text: bytes) -> tuple[Sequence[int], list[int]]:
        """The tokens that `text` holds whole, and others that spell its rest."""
        whole, length = 0, 0
        for token in tokens:
            piece = self.compiler.tokens.tokens[token]
            if text.startswith(piece, length):
                length += len(piece)
            elif self.compiler.tokens.text_pieces[token]:
                break
            whole += 1
        return tokens[:whole], self.compiler.ll_tokenizer.tokenize_bytes(text[length:])


class GrammarMatcher:
    __slots__ = ("_constraint", "_history", "_lane", "_matcher", "_place")

    def __init__(
        self, constraint: GrammarConstraint, matcher: LLMatcher, history: _History, place: Place | None
    ) -> None:
        self._constraint, self._matcher, self._history, self._place = constraint, matcher, history, place
        self._lane: int | None = None  # until it is dealt one, it uses the first

    @property
    def _forces(self) -> bool:
        return not self._constraint.grammar.any_spelling and self._lane != _UNFORCED

    def copy(self) -> "GrammarMatcher":
        copy = GrammarMatcher(self._constraint, self._matcher.deep_copy(), self._history, self._place)
        copy._lane = self._lane
        return copy

    def allows(self, token: int) -> bool:
        if not self._constraint.grammar.is_quick:  # guesses must not wear a lexer that cannot be replaced
            return self._matcher.compute_ff_tokens()[:1] == [token]
        return self._matcher.validate_tokens([token]) == 1

    def advance(self, token: int) -> None:
        constraint = self._constraint
        taken = self._matcher.consume_token(token) or self._recover(lambda matcher: matcher.consume_token(token))
        self._history = self._history, token
        if (places := constraint.grammar.places) and self._place:
            self._place = places.after(self._place, constraint.compiler.tokens.tokens[token]) if taken else None

    def fill(self, masks: Masks, row: int) -> str | None:
        if self.recall(masks, row):
            return None
        wide = self._constraint.compiler.tokens.wide(masks.bits[row])
        with acting_for(self._constraint.tenant):
            self._matcher.unsafe_compute_mask_ptr(wide.ctypes.data, wide.nbytes)
        return self.complete(wide, masks, row)

    def recall(self, masks: Masks, row: int) -> bool:
        """Fill the row from the cache, if it is there."""
        constraint = self._constraint
        if self._place and (mask := constraint.compiler.masks.find((constraint.digest, self._place))):
            masks.bits[row], masks.satisfied[row], masks.exhausted[row] = mask
            return True
        return False

    def compute_together(self, matchers: Mapping[int, "GrammarMatcher"], masks: Masks) -> np.ndarray:
        """The rows' wide masks, on all cores. `complete` must follow for each."""
        for matcher in matchers.values():
            if matcher._lane is None:
                matcher._lane = matcher._constraint.next_lane()
                if matcher._lane:
                    matcher._replay(LLMatcher.is_error)
        # Each thread takes a run of the list.
        rows = sorted(matchers, key=lambda row: matchers[row]._lane or 0)
        compiler = self._constraint.compiler
        wide, pairs = compiler.tokens.wide(masks.bits), [(matchers[row]._matcher, row) for row in rows]
        compiler.executor.unsafe_compute_mask_ptr(pairs, wide.ctypes.data, wide[0].nbytes, len(wide))
        return wide

    def complete(self, wide: np.ndarray, masks: Masks, row: int) -> str | None:
        """From the mask as llguidance has written it."""
        constraint, tokens, words = self._constraint, self._constraint.compiler.tokens, masks.bits[row]

        def compute_again(matcher: LLMatcher) -> None:
            matcher.unsafe_compute_mask_ptr(wide.ctypes.data, wide.nbytes)

        if self._matcher.is_error():
            self._recover(compute_again)
        if self._forces and forces_a_long_stretch(self._matcher):
            self._lane = _UNFORCED
            self._replay(compute_again)
        if tokens.spare_bytes:
            words[:] = wide[: tokens.words]
        matcher = self._matcher
        satisfied = masks.satisfied[row] = matcher.is_accepting()
        if satisfied:
            _forbid(words, [tokens.eos_token_id])
            if constraint.may_end_line and not _forbid(words.copy(), tokens.line_breaks).any():
                words[:] = 0  # the value is over, so a line break would only cost a step
        exhausted = masks.exhausted[row] = satisfied and not words.any()
        if not satisfied and matcher.is_stopped():
            words[:] = 0
            return self._failure()
        if not satisfied and tokens.spare_bytes and not words.any():
            return self._no_token(tokens.lacking(wide))
        # The spelling of a forced text depends on the token before it, which is no part of the key.
        if self._place and not (self._forces and (matcher.compute_ff_bytes() or matcher.is_error())):
            mask = _Mask(words.copy(), satisfied, exhausted)
            constraint.compiler.masks.get((constraint.digest, self._place), lambda: mask)
        return None

    def is_satisfied_after(self, tokens: list[int]) -> bool:
        ahead = self._matcher.deep_copy()
        return ahead.consume_tokens(tokens) and ahead.is_accepting()

    def _recover(self, action: Callable[[LLMatcher], object]) -> bool:
        """Try a failed action again if the lexer was at fault, which other rows and earlier tokens have worn."""
        if _lexer_gave_out(self._matcher):
            self._replay(action)
        return not self._matcher.is_error()

    def _replay(self, then: Callable[[LLMatcher], object]) -> None:
        tokens, history = [], self._history
        while history:
            history, token = history
            tokens.append(token)
        self._matcher = self._constraint.replay(tokens[::-1], then, self._lane or 0)

    def forced_tokens(self) -> list[int]:
        # Asked again after each token, as the masks would be: a spelling can change with the token before it.
        forced: list[int] = []
        if not self._forces or forces_a_long_stretch(self._matcher):
            return forced
        with acting_for(self._constraint.tenant):
            if upcoming := self._matcher.compute_ff_tokens():
                ahead = self._matcher.deep_copy()
                while upcoming and len(forced) < MOST_FORCED_BYTES and ahead.consume_token(upcoming[0]):
                    forced.append(upcoming[0])
                    upcoming = ahead.compute_ff_tokens()
        return list(itertools.takewhile(lambda token: token < self._constraint.compiler.tokens.size, forced))

    def _failure(self) -> str:
        problem = brief(self._matcher.get_error())
        if not problem or "NoExtension" in problem:
            return self._no_token("")
        if forced := _FORCED_IN_VAIN.search(problem):
            return self._no_token(forced[1])
        return f"{self._constraint.field} is too complex, and hit a limit: {problem}"

    def _no_token(self, lacking: str) -> str:
        cause = f": the model cannot write {lacking!r}" if lacking else ""
        return f"{self._constraint.field} allows no token of the vocabulary at this point{cause}"
