"""From items to their tokens, in each of the places where an item can stand."""

import enum
import itertools
import json
from typing import Any

import numpy as np

from logitry.constraints.trie import ItemTrie, build_trie
from logitry.contract import checks, limits
from logitry.contract.errors import InvalidRequest
from logitry.text.tokenizer import Tokenizer

Items = list[Any] | np.ndarray  # strings and lists of ids, or a 2-D array of ids

_BATCH = 4096  # items that are Python lists at one time
_quoted = json.JSONEncoder(ensure_ascii=False).encode


class Spelling(enum.Enum):
    AS_GIVEN = enum.auto()  # the only one in which a text may name a special token
    BARE = enum.auto()
    SPACED = enum.auto()
    IN_JSON = enum.auto()

    def tokens(self, texts: list[str], tokenizer: Tokenizer, param: str) -> list[list[int]]:
        if self is Spelling.AS_GIVEN:
            return tokenizer.spell_whole(texts, param)
        if self is Spelling.SPACED:
            texts = [f" {text}" if text[:1].strip() else text for text in texts]
        elif self is Spelling.IN_JSON:
            texts = [_quoted(text)[1:-1] for text in texts]
        return tokenizer.literal.spell(texts, param)


def listed_items(param: str, items: Any) -> Items:
    is_table = isinstance(items, np.ndarray) and items.ndim == 2 and items.dtype.kind in "iu"
    return items if is_table else checks.listed(param, items)


def index_items(items: Items, tokenizer: Tokenizer, param: str, spelling: Spelling) -> ItemTrie:
    if isinstance(items, np.ndarray):
        tokens, lengths = items.ravel(), np.full(len(items), items.shape[1], np.int32)
    else:
        tokens, lengths = _flattened(items, tokenizer, param, spelling)
    if lengths.max(initial=0) > limits.MAX_ITEM_TOKENS:
        raise _too_long(param, int(lengths.argmax()))
    known = tokenizer.vocabulary.known
    lowest, highest = int(tokens.min(initial=0)), int(tokens.max(initial=0))
    if not (lowest >= 0 and highest < len(known) and (known[: highest + 1].all() or known[tokens].all())):
        place = np.isin(tokens, np.flatnonzero(known)).argmin()
        index = np.searchsorted(np.cumsum(lengths), place, side="right")
        raise InvalidRequest(f"{param}[{index}] has token id {tokens[place]}, which is outside the vocabulary", param)
    return build_trie(tokens.astype(np.int32, copy=False), lengths)


def _flattened(items: list[Any], tokenizer: Tokenizer, param: str, spelling: Spelling) -> tuple[np.ndarray, np.ndarray]:
    tokens, lengths = [np.zeros(0, np.int32)], np.zeros(len(items), np.int32)
    for start in range(0, len(items), _BATCH):
        batch = items[start : start + _BATCH]
        try:
            spelled, ids = _spelled(batch, start, tokenizer, param, spelling)
        except InvalidRequest:
            for index, item in enumerate(batch, start):  # the slow way names the item
                try:
                    _spelled([item], index, tokenizer, f"{param}[{index}]", spelling)
                except InvalidRequest as error:
                    raise InvalidRequest(str(error), param) from None
            raise
        tokens.append(np.array(ids, np.int32))
        lengths[start : start + _BATCH] = spelled
    return np.concatenate(tokens), lengths


def _spelled(
    batch: list[Any], start: int, tokenizer: Tokenizer, name: str, spelling: Spelling
) -> tuple[list[int], list[int]]:
    """The items' lengths, and their ids one after another."""
    texts = {index: checks.text(name, item) for index, item in enumerate(batch) if isinstance(item, str)}
    for index, text in texts.items():
        if tokenizer.plainly_exceeds(text, limits.MAX_ITEM_TOKENS, name):
            raise _too_long(name.partition("[")[0], start + index)
    spellings = dict(zip(texts, spelling.tokens(list(texts.values()), tokenizer, name), strict=True)) if texts else {}
    rows = [spellings.get(index, item) for index, item in enumerate(batch)]
    rows = [row if type(row) in (list, tuple) else checks.listed(name, row) for row in rows]
    return list(map(len, rows)), checks.token_ids(name, itertools.chain.from_iterable(rows))


def _too_long(param: str, index: int) -> InvalidRequest:
    return InvalidRequest(f"{param}[{index}] is longer than the limit of {limits.MAX_ITEM_TOKENS} tokens", param)
