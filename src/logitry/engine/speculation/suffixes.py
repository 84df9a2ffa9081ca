"""Where the end of a sequence has been seen before (Oliaro et al. 2024, SuffixDecoding)."""

from collections.abc import Hashable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

LONGEST_MATCH = 32  # tokens; a longer one is no better evidence
_HASHED_LENGTHS = (1, 2, 4, 8)
_MULTIPLIER = 0x9E3779B1
_END = -1  # of an output


class Match(NamedTuple):
    length: int  # how many of the sequence's last tokens were found
    following: Sequence[int]  # what came after them


NO_MATCH = Match(0, ())


def as_text(tokens: Sequence[int]) -> str:
    """A character for each token, so that `str.rfind` can search it. Far more ids fit than any vocabulary has."""
    return "".join(map(chr, tokens))


def match_within(text: str, most: int) -> Match:
    """The latest of the longest earlier occurrences of the text's end. It takes one pass, and needs no index."""
    length, end, before = 0, 0, len(text) - 1
    while length < LONGEST_MATCH and (start := text.rfind(text[-length - 1 :], 0, before)) >= 0:
        length += 1
        end = before = start + length
    # What follows may run into the end of the text, and then it goes round.
    return Match(length, list(map(ord, islice(cycle(text[end : end + most]), most)))) if length else NO_MATCH


class EarlierOutputs:
    """The latest outputs in a ring, and a hash table from their n-grams to their places: 28 bytes for each token.

    Nothing is ever removed from the table, so what it points to is compared before it is believed. An output is
    found only in its own scope, which also seeds the hashes, so that scopes do not displace each other by content.
    """

    def __init__(self, capacity_bits: int = 18) -> None:
        self._tokens = np.full(1 << capacity_bits, _END, np.int32)
        self._owners = np.zeros(1 << capacity_bits, np.int64)  # the hash of each token's scope
        self._places = np.zeros(4 << capacity_bits, np.int32)
        self._shift = 30 - capacity_bits
        self._next = 1  # place 0 stays an end, at which every comparison stops

    def add(self, output: Sequence[int], scope: Hashable) -> None:
        tokens = np.array(output[2 - len(self._tokens) :], np.uint32)
        start = self._next if self._next + len(tokens) < len(self._tokens) else 1
        end = start + len(tokens)
        self._tokens[start:end], self._tokens[end], self._next = tokens, _END, end + 1
        self._owners[start:end] = owner = hash(scope)
        places, hashes = np.arange(start + 1, end), np.full(len(tokens) - 1, owner & 0xFFFFFFFF, np.uint32)
        for back in range(min(_HASHED_LENGTHS[-1], len(hashes))):
            hashes[back:] = (hashes[back:] + tokens[: -1 - back] + 1) * np.uint32(_MULTIPLIER)
            if back + 1 in _HASHED_LENGTHS:
                self._places[hashes[back:] >> self._shift] = places[back:]

    def match(self, tail: Sequence[int], most: int, scope: Hashable) -> Match:
        """`tail` is the sequence's last LONGEST_MATCH tokens."""
        tokens, places, backwards = self._tokens.data, self._places.data, tail[::-1]
        owners, owner = self._owners.data, hash(scope)
        hashed, length, end = owner & 0xFFFFFFFF, 0, 0
        for count, token in enumerate(backwards[: _HASHED_LENGTHS[-1]], 1):
            hashed = (hashed + token + 1) * _MULTIPLIER & 0xFFFFFFFF
            if count in _HASHED_LENGTHS and count > length:
                place, same = places[hashed >> self._shift], 0
                while place and same < len(backwards) and tokens[place - 1 - same] == backwards[same]:
                    same += 1
                if same > length and owners[place - 1] == owner:
                    length, end = same, place
        following = [*tokens[end : end + most], _END]
        return Match(length, following[: following.index(_END)]) if length else NO_MATCH
