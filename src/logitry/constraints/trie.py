"""Choices and catalogues: a set of token sequences, as a trie in flat arrays."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitry.backends.controls import NO_ITEM, Trie
from logitry.contract import checks, limits
from logitry.contract.errors import InvalidRequest
from logitry.text.tokenizer import Tokenizer

_BATCH = 4096  # items that are Python lists at one time


@dataclass(frozen=True)
class TrieConstraint:
    trie: Trie
    tokenizer: Tokenizer

    @property
    def nbytes(self) -> int:
        return self.trie.nbytes

    def start(self) -> None:
        return None

    def match(self, tokens: Sequence[int], text: bytes) -> int | None:
        vocabulary = self.tokenizer.vocabulary
        for pieces in (vocabulary.visible_pieces, vocabulary.pieces):
            ends = list(itertools.accumulate((len(pieces[token]) for token in tokens), initial=0))
            for count in reversed(range(len(ends))):
                spells_it = ends[count] == len(text) and b"".join(pieces[token] for token in tokens[:count]) == text
                if spells_it and (item := self._item(tokens[:count])) is not None:
                    return item
        # The cut may fall inside a token, and leave a text that another item spells in its own way.
        return self._item(self.tokenizer.spell([text.decode(errors="replace")], "stop")[0])

    def _item(self, tokens: Iterable[int]) -> int | None:
        node = 0
        for token in tokens:
            first, last = self.trie.first_child[node : node + 2]
            node = first + np.searchsorted(self.trie.tokens[first:last], token)
            if node == last or self.trie.tokens[node] != token:
                return None
        item = int(self.trie.items[node])
        return None if item == NO_ITEM else item


def index_items(items: Any, tokenizer: Tokenizer, param: str) -> TrieConstraint:
    """`items` holds strings and lists of ids, or is a 2-D array of ids."""
    if isinstance(items, np.ndarray) and items.ndim == 2 and items.dtype.kind in "iu":
        tokens, lengths = items.ravel(), np.full(len(items), items.shape[1], np.int32)
    else:
        tokens, lengths = _flattened(checks.listed(param, items), tokenizer, param)
    if not len(lengths):
        raise InvalidRequest(f"{param} may not be an empty list", param)
    if lengths.max() > limits.MAX_ITEM_TOKENS:
        raise _too_long(param, int(lengths.argmax()))
    known = tokenizer.vocabulary.known
    inside = tokens.min(initial=0) >= 0 and tokens.max(initial=0) < len(known)
    if not (inside and known[tokens].all()):
        place = np.isin(tokens, np.flatnonzero(known)).argmin()
        index = np.searchsorted(np.cumsum(lengths), place, side="right")
        raise InvalidRequest(f"{param}[{index}] has token id {tokens[place]}, which is outside the vocabulary", param)
    return TrieConstraint(build_trie(tokens.astype(np.int32, copy=False), lengths), tokenizer)


def build_trie(tokens: np.ndarray, lengths: np.ndarray) -> Trie:
    """`tokens` holds the items one after another. Nodes are numbered level by level, and by (parent, token) in one."""
    # The items that reach this level: their numbers, their nodes counted from the level's first, and their next tokens.
    members = np.arange(len(lengths), dtype=np.int32)
    nodes = np.zeros(len(lengths), np.int64)
    places = np.cumsum(lengths, dtype=np.int64) - lengths
    level_tokens, child_counts = [np.zeros(1, np.int32)], []
    level_items: list[np.ndarray] = []
    while level_size := len(level_tokens[-1]):
        goes_on = lengths[members] > len(level_items)
        items = np.full(level_size, NO_ITEM, np.int32)
        np.minimum.at(items.view(np.uint32), nodes[~goes_on], members[~goes_on].view(np.uint32))  # NO_ITEM is largest
        level_items.append(items)
        members, places = members[goes_on], places[goes_on]
        edges, nodes = np.unique(nodes[goes_on] << 32 | tokens[places], return_inverse=True)
        places += 1
        level_tokens.append(edges.astype(np.int32))
        child_counts.append(np.bincount(edges >> 32, minlength=level_size).astype(np.int32))
    first_child = np.cumsum(np.concatenate([np.ones(1, np.int32), *child_counts]), dtype=np.int32)
    return Trie(first_child, np.concatenate(level_tokens), np.concatenate(level_items))


def _flattened(items: list[Any], tokenizer: Tokenizer, param: str) -> tuple[np.ndarray, np.ndarray]:
    tokens, lengths = [np.zeros(0, np.int32)], np.zeros(len(items), np.int32)
    for start in range(0, len(items), _BATCH):
        batch = items[start : start + _BATCH]
        try:
            spelled, ids = _spelled(batch, start, tokenizer, param)
        except InvalidRequest:
            for index, item in enumerate(batch, start):  # the slow way names the item
                try:
                    _spelled([item], index, tokenizer, f"{param}[{index}]")
                except InvalidRequest as error:
                    raise InvalidRequest(str(error), param) from None
            raise
        tokens.append(np.array(ids, np.int32))
        lengths[start : start + _BATCH] = spelled
    return np.concatenate(tokens), lengths


def _spelled(batch: list[Any], start: int, tokenizer: Tokenizer, name: str) -> tuple[list[int], list[int]]:
    """The items' lengths, and their ids one after another."""
    texts = {index: checks.text(name, item) for index, item in enumerate(batch) if isinstance(item, str)}
    for index, text in texts.items():
        if tokenizer.plainly_exceeds(text, limits.MAX_ITEM_TOKENS, name):
            raise _too_long(name.partition("[")[0], start + index)
    spellings = dict(zip(texts, tokenizer.spell(list(texts.values()), name), strict=True)) if texts else {}
    rows = [spellings.get(index, item) for index, item in enumerate(batch)]
    rows = [row if type(row) in (list, tuple) else checks.listed(name, row) for row in rows]
    return list(map(len, rows)), checks.token_ids(name, itertools.chain.from_iterable(rows))


def _too_long(param: str, index: int) -> InvalidRequest:
    return InvalidRequest(f"{param}[{index}] is longer than the limit of {limits.MAX_ITEM_TOKENS} tokens", param)
