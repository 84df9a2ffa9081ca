"""required_strings: an automaton that notices them however they are spelt, and the routes that lead to each."""

from collections import defaultdict

import numpy as np

from logitry.contract.controls import RequiredStrings, Sequences
from logitry.contract.errors import InvalidRequest
from logitry.contract.fields.values import alternatives
from logitry.contract.params import SamplingParams
from logitry.steering.banned import folded
from logitry.steering.words import takes_a_space
from logitry.text.stops import StopStrings
from logitry.text.tokenizers.tokenizer import Tokenizer

_NAME = "required_strings"


class Requirer:
    def __init__(self, params: SamplingParams, tokenizer: Tokenizer, is_eager: bool) -> None:
        entries = [_possible(texts, params) for texts in alternatives(params.required_strings)]
        self._spellings = [_spellings(texts, params, tokenizer) for texts in entries]
        bits: defaultdict[str, int] = defaultdict(int)
        for number, texts in enumerate(entries):
            for text in texts:
                bits[text] |= 1 << number
        spelling = tokenizer.vocabulary.token_bytes(params.skip_special_tokens)
        self._automaton, self._is_eager = StopStrings(tuple(bits)).table(spelling, bits), is_eager
        self._by_costs: dict[tuple[int, ...], RequiredStrings] = {}

    def within(self, room: int) -> RequiredStrings:
        """For an output of this many tokens. A word that is forced gets its space, unless there is no room for that."""
        costs = tuple(min(len(ways[0]) for ways in entry) for entry in self._spellings)
        if sum(costs) > room:
            costs = tuple(min(len(way) for ways in entry for way in ways) for entry in self._spellings)
        if sum(costs) > room:
            raise InvalidRequest(
                f"{_NAME} take {sum(costs)} tokens, and max_tokens leaves room for {max(room, 0)}", _NAME
            )
        if costs not in self._by_costs:
            self._by_costs[costs] = self._with_routes(costs)
        return self._by_costs[costs]

    def _with_routes(self, costs: tuple[int, ...]) -> RequiredStrings:
        left: dict[tuple[int, tuple[int, ...]], int] = {}
        for number, entry in enumerate(self._spellings):
            for way in (way for ways in entry for way in ways):
                for length in range(1, len(way) + 1):
                    key, rest = (number, tuple(way[:length])), len(way) - length
                    if rest <= costs[number]:  # so that no route needs more than none
                        left[key] = min(left.get(key, rest), rest)
        routes = Sequences.of([tokens for _, tokens in left], list(left.values()))
        numbers = np.array([number for number, _ in left], np.int32)[routes.places]
        return RequiredStrings(self._automaton, routes, numbers, np.array(costs, np.int32), self._is_eager)


def _possible(texts: tuple[str, ...], params: SamplingParams) -> list[str]:
    form = folded if params.banned_strings_ignore_case else str
    banned = list(map(form, params.banned_strings))
    if possible := [text for text in texts if not any(map(form(text).__contains__, banned))]:
        return possible
    raise InvalidRequest(f"{_NAME} has {texts[0][:100]!r}, which banned_strings rules out", _NAME)


def _spellings(texts: list[str], params: SamplingParams, tokenizer: Tokenizer) -> list[list[list[int]]]:
    """For each text that has any: with a space before it first, if it is a word, and then without."""
    vocabulary = tokenizer.vocabulary
    pieces = vocabulary.shown(params.skip_special_tokens)
    spellings = []
    for text in texts:
        ways = tokenizer.spell([f" {text}", text] if takes_a_space(text) else [text], _NAME)
        ways = [way for way in ways if max(way, default=0) < vocabulary.size]
        if ways := [way for way in ways if text.encode() in b"".join(map(pieces.__getitem__, way))]:
            spellings.append(ways)
    if not spellings:
        raise InvalidRequest(f"{_NAME} has {texts[0][:100]!r}, which this model's tokens cannot spell", _NAME)
    return spellings
