"""A grammar in which some strings come from catalogues.

In the grammar such a string is a marker between two quotes: a token beyond the vocabulary, which no model writes.
Where llguidance allows a marker, a row walks that catalogue's trie instead. So no item is ever compiled.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitry.backends.controls import Trie, bit_mask, has_bits
from logitry.backends.protocol import Guidance
from logitry.constraints.grammar import GrammarConstraint, GrammarMatcher
from logitry.constraints.protocol import Found
from logitry.resources.lru import ByteLimitedCache

_MASK_CACHE_BYTES = 4 << 20
_FEW_CHILDREN = 8  # up to here, setting their bits one by one is the quickest


class CatalogGrammar:
    trie = None

    def __init__(self, grammar: GrammarConstraint, tries: Sequence[Trie]) -> None:
        """`tries` has one entry for each marker."""
        self.tries = tries
        self.first_marker = grammar.compiler.tokens.first_marker
        self._grammar = grammar
        self._masks: ByteLimitedCache[np.ndarray] = ByteLimitedCache(_MASK_CACHE_BYTES)

    def start(self) -> "CatalogMatcher":
        return CatalogMatcher(self, [_Outside(self._grammar.start())], [])

    def match(self, tokens: Sequence[int], text: bytes) -> int | None:
        whole, rest = self._grammar.spelling(tokens, text)
        matcher = self.start()
        for token in whole:
            matcher.advance(token)
        return 0 if matcher.is_satisfied_after(rest) else None

    def found(self, node: int) -> Found:
        return Found()

    def allow_children(self, trie: Trie, node: int, words: np.ndarray) -> None:
        if trie.edges.first_child[node + 1] - trie.edges.first_child[node] > _FEW_CHILDREN:
            words |= self._masks.get((trie, node), lambda: self._children_mask(trie, node))
            return
        for token in trie.next_tokens(node).tolist():
            words.view(np.uint8)[token >> 3] |= 1 << (token & 7)

    def _children_mask(self, trie: Trie, node: int) -> np.ndarray:
        allowed = np.zeros(self.first_marker, bool)
        allowed[trie.next_tokens(node)] = True
        return bit_mask(allowed)


class _Outside(NamedTuple):
    matcher: GrammarMatcher
    allowed: Guidance | None = None  # of one row, once it has been worked out


class _Inside(NamedTuple):
    trie: Trie
    node: int
    afterwards: GrammarMatcher  # past the marker; shared, so only its copies advance


class CatalogMatcher:
    """Under `anyOf`, the text so far can have several readings, so it follows them all. There is mostly one."""

    def __init__(self, constraint: CatalogGrammar, outside: list[_Outside], inside: list[_Inside]) -> None:
        self._constraint, self._outside, self._inside = constraint, outside, inside
        self._is_expanded = False
        self._failure: str | None = None

    def copy(self) -> "CatalogMatcher":
        outside = [_Outside(matcher.copy(), allowed) for matcher, allowed in self._outside]
        copied = CatalogMatcher(self._constraint, outside, self._inside.copy())
        copied._is_expanded, copied._failure = self._is_expanded, self._failure
        return copied

    def allows(self, token: int) -> bool:
        self._expand()
        return bool(self._outside_taking(token)) or any(trie.child(node, token) for trie, node, _ in self._inside)

    def advance(self, token: int) -> None:
        self._expand()
        taking = self._outside_taking(token)
        for matcher in taking:
            matcher.advance(token)
        children = [(reading, reading.trie.child(reading.node, token)) for reading in self._inside]
        self._inside = [reading._replace(node=child) for reading, child in children if child is not None]
        self._outside, self._is_expanded = [_Outside(matcher) for matcher in taking], False

    def fill(self, guidance: Guidance, row: int) -> str | None:
        self._expand()
        words, satisfied = guidance.masks[row], False
        words[:] = 0
        for _, allowed in self._outside:
            assert allowed is not None
            words |= allowed.masks[0, :-1]
            satisfied |= bool(allowed.satisfied[0])
        for trie, node, _ in self._inside:
            self._constraint.allow_children(trie, node, words)
        guidance.satisfied[row], guidance.exhausted[row] = satisfied, satisfied and not words.any()
        return self._failure

    def forced_tokens(self) -> list[int]:
        if len(self._outside) + len(self._inside) != 1:
            return []
        if self._inside:
            return self._inside[0].trie.only_path(self._inside[0].node)
        forced = [*self._outside[0].matcher.forced_tokens(), self._constraint.first_marker]
        return forced[: next(place for place, token in enumerate(forced) if token >= self._constraint.first_marker)]

    def is_satisfied_after(self, tokens: list[int]) -> bool:
        self._expand()
        return any(matcher.is_satisfied_after(tokens) for matcher, _ in self._outside)

    def _outside_taking(self, token: int) -> list[GrammarMatcher]:
        return [matcher for matcher, allowed in self._outside if allowed and has_bits(allowed.masks[0], token)]

    def _expand(self) -> None:
        """Add the readings that take no token to reach: into a catalogue at a marker, and out of one after an item."""
        if self._is_expanded:
            return
        self._is_expanded = True
        self._outside = [self._looked(matcher) for matcher, _ in self._outside]
        first_marker = self._constraint.first_marker
        for matcher, allowed in self._outside:
            assert allowed is not None
            markers = int(allowed.masks[0, -1])
            for number, trie in enumerate(self._constraint.tries):
                if markers >> number & 1:
                    self._inside.append(_Inside(trie, 0, afterwards := matcher.copy()))
                    afterwards.advance(first_marker + number)
        self._outside += [
            self._looked(afterwards.copy()) for trie, node, afterwards in self._inside if has_bits(trie.satisfied, node)
        ]

    def _looked(self, matcher: GrammarMatcher) -> _Outside:
        allowed = Guidance.of_one_row(self._constraint.first_marker // 32 + 1)
        self._failure = matcher.fill(allowed, 0) or self._failure
        return _Outside(matcher, allowed)
