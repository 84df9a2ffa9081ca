"""banned_words, required_words and phrase_bias, compiled. Only the engine reads this: no kernel knows of words."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from logitry.contract.errors import InvalidRequest
from logitry.contract.fields.values import alternatives
from logitry.contract.params import SamplingParams, constraint_field
from logitry.steering.favoured import Favoured
from logitry.steering.sequences import spelled
from logitry.text.tokenizers.tokenizer import Tokenizer
from logitry.text.vocabulary import Vocabulary
from logitry.text.words import Kind, Lexicon, begins_with_letter, joins, key_of

BANNED = -math.inf
WORD_FIELDS = "banned_words", "required_words", "phrase_bias"
_JOINING: WeakKeyDictionary[Vocabulary, dict[bool, np.ndarray]] = WeakKeyDictionary()


class Wording:
    def __init__(self, params: SamplingParams, tokenizer: Tokenizer) -> None:
        phrases = {phrase: bias for phrase, bias in (params.phrase_bias or {}).items() if key_of(phrase)}
        banned = _keys(params.banned_words, "banned_words")
        self.biases = _by_key(phrases) | dict.fromkeys(banned, BANNED)
        # The bits of Progress.found, which come after those of required_strings.
        self.bits: defaultdict[str, int] = defaultdict(int)
        self.all_bits = 0
        # Under a constraint, a required word also has a route without its space. Its first token, and the word's bit:
        self.bare_routes: list[tuple[int, int]] = []
        for number, texts in enumerate(alternatives(params.required_words), len(params.required_strings)):
            self.all_bits |= 1 << number
            for key in _keys(texts, "required_words"):
                self.bits[key] |= 1 << number
            bare = [text for text in texts if constraint_field(params) and begins_with_letter(text)]
            self.bare_routes += [(way[0], 1 << number) for way in spelled(bare, tokenizer, "required_words") if way]
        self.lexicon = Lexicon([*self.biases, *self.bits], params.guided_json is not None, banned)
        liked = {phrase: bias for phrase, bias in phrases.items() if self.biases[key_of(phrase)] > 0}
        self.favoured = Favoured(liked, tokenizer) if liked else None
        self.joining = _joining(tokenizer.vocabulary) if liked or self.bits else {}
        self.nbytes = sum(200 + len(key) for key in self.biases) + (self.favoured.nbytes if self.favoured else 0)

    def is_banned_in(self, text: str) -> bool:
        return any(self.biases.get(key) == BANNED for key in self.lexicon.find(text.encode()))

    def has_required(self, text: bytes) -> bool:
        found = (self.bits.get(key, 0) for key in (self.lexicon.find(text) if self.bits else ()))
        return functools.reduce(int.__or__, found, 0) == self.all_bits


def _joining(vocabulary: Vocabulary) -> dict[bool, np.ndarray]:
    """By whether a text ends with a letter: whether each token would keep its last word from being whole."""
    if vocabulary not in _JOINING:
        heads = [piece[:4] for piece in vocabulary.visible_pieces]  # a character has no more bytes
        answers = {kind: {head: joins(kind, head) for head in set(heads)} for kind in (Kind.WORD, Kind.OTHER)}
        _JOINING[vocabulary] = {
            kind is Kind.WORD: np.array([by_head[head] for head in heads]) for kind, by_head in answers.items()
        }
    return _JOINING[vocabulary]


def _keys(phrases: Sequence[str], name: str) -> list[str]:
    if "" in (keys := list(map(key_of, phrases))):
        raise InvalidRequest(f"{name} has {phrases[keys.index('')]!r}, which is no word", name)
    return keys


def _by_key(phrases: dict[str, float]) -> dict[str, float]:
    first: dict[str, str] = {}
    for phrase, bias in phrases.items():
        if phrases[other := first.setdefault(key_of(phrase), phrase)] != bias:
            message = f"phrase_bias ignores case, so {other[:100]!r} and {phrase[:100]!r} need the same bias"
            raise InvalidRequest(message, "phrase_bias")
    return {key: phrases[phrase] for key, phrase in first.items()}
