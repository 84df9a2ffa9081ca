"""banned_strings: which tokens would complete one, after each beginning of one."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logitry.contract.arrays import ranges
from logitry.contract.controls import BannedStrings, TokenBytes
from logitry.contract.deadlines import check_wanted
from logitry.text.vocabulary import Vocabulary

_LAST_CASED = 0x1FFFF


class Ban(NamedTuple):
    strings: BannedStrings
    holders: np.ndarray  # the tokens that hold a whole string

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self.strings).values() if isinstance(part, np.ndarray))


class _Trie(NamedTuple):
    edges: np.ndarray
    targets: np.ndarray
    first_edge: np.ndarray
    is_end: np.ndarray


def ban(
    strings: Sequence[str], ignore_case: bool, vocabulary: Vocabulary, skip_special: bool, end_ids: Collection[int]
) -> Ban:
    """An end token is no part of the text, so it is never banned."""
    pieces, spelling = vocabulary.shown(skip_special), vocabulary.token_bytes(skip_special)
    tokens = (token for token, piece in enumerate(pieces) if piece and token not in end_ids)
    by_text = np.array(sorted(tokens, key=pieces.__getitem__), np.int32)
    trie, longest = _trie(strings, ignore_case)
    nodes, starts, stops = np.concatenate([np.zeros((3, 0), np.int64), *_completions(trie, spelling, by_text)], axis=1)
    order = nodes.argsort()
    first_range = nodes[order].searchsorted(np.arange(len(trie.first_edge))).astype(np.int32)
    banned = np.stack([starts, stops], axis=1)[order].astype(np.int32)
    record = BannedStrings(trie.edges, trie.targets, trie.first_edge, first_range, banned, by_text, longest, spelling)
    return Ban(record, _holders(trie, spelling, by_text))


def folded(text: str) -> str:
    return "".join(map(_fold, text))


def _fold(character: str) -> str:
    upper = upper if len(upper := character.upper()) == 1 else character
    return lower if len(lower := upper.lower()) == 1 else upper


@functools.cache
def _cases() -> dict[str, list[bytes]]:
    """The spellings of each letter, by its folded form."""
    cases = defaultdict(list)
    for character in map(chr, range(_LAST_CASED)):
        if character.lower() != character or character.upper() != character:
            cases[_fold(character)].append(character.encode())
    return dict(cases)


def _trie(strings: Sequence[str], ignore_case: bool) -> tuple[_Trie, int]:
    """All cases of a letter lead to one node. Also returns the most bytes on any path."""
    children: dict[int, int] = {}
    cases, fresh, ends, longest = _cases() if ignore_case else {}, itertools.count(1), [], 0
    for string in dict.fromkeys(map(folded, strings) if ignore_case else strings):
        check_wanted()
        node = length = 0
        for character in string:
            spellings, target = cases.get(character) or [character.encode()], 0
            for *lead, last in spellings:
                before = node
                for byte in lead:
                    before = children.setdefault(256 * before + byte, children.get(256 * before + byte) or next(fresh))
                target = children.setdefault(
                    256 * before + last, children.get(256 * before + last) or target or next(fresh)
                )
            node, length = target, length + max(map(len, spellings))
        ends.append(node)
        longest = max(longest, length)
    edges, count = np.fromiter(children, np.int32), next(fresh)
    order, is_end = edges.argsort(), np.zeros(count, bool)
    is_end[ends] = True
    first_edge = edges[order].searchsorted(256 * np.arange(count + 1)).astype(np.int32)
    return _Trie(edges[order], np.fromiter(children.values(), np.int32)[order], first_edge, is_end), longest


def _completions(trie: _Trie, spelling: TokenBytes, by_text: np.ndarray) -> Iterator[np.ndarray]:
    """Arrays of (node, start, stop). From every node at once, it follows the trie and narrows the range of tokens."""
    origins = nodes = np.flatnonzero(~trie.is_end)[1:]
    starts, first_alike = np.zeros(len(nodes), np.int64), np.zeros(len(by_text), np.int64)
    places, ends = spelling.starts[by_text], spelling.starts[by_text + 1]
    while len(nodes):
        check_wanted()
        # Ascending: the start of each token's range so far, and then its next byte or none.
        keys = 257 * first_alike + np.where(places < ends, 1 + spelling.data.take(places, mode="clip").astype(int), 0)
        counts = trie.first_edge[nodes + 1] - trie.first_edge[nodes]
        edges = ranges(trie.first_edge[nodes], counts)
        wanted = 257 * starts.repeat(counts) + 1 + trie.edges[edges] % 256
        walks = np.stack([origins.repeat(counts), keys.searchsorted(wanted), keys.searchsorted(wanted, "right")])
        nodes, exists = trie.targets[edges], walks[1] < walks[2]
        yield walks[:, exists & trie.is_end[nodes]]
        (origins, starts, _), nodes = walks[:, goes_on := exists & ~trie.is_end[nodes]], nodes[goes_on]
        first_alike, places = keys.searchsorted(keys), places + 1


def _holders(trie: _Trie, spelling: TokenBytes, tokens: np.ndarray) -> np.ndarray:
    lengths = np.diff(spelling.starts)[tokens]
    tokens, places = tokens.repeat(lengths), ranges(spelling.starts[tokens], lengths)
    nodes, found = np.zeros(len(tokens), np.int32), [tokens[:0]]
    while len(tokens):
        keys = 256 * nodes + spelling.data[places]
        edges = trie.edges.searchsorted(keys).clip(max=len(trie.edges) - 1)
        nodes, exists = trie.targets[edges], trie.edges[edges] == keys
        found.append(tokens[exists & trie.is_end[nodes]])
        goes_on = exists & (places + 1 < spelling.starts[tokens + 1])
        tokens, places, nodes = tokens[goes_on], places[goes_on] + 1, nodes[goes_on]
    return np.concatenate(found)
