"""The controls that match a row's last tokens: bad words, biased sequences and phrases, and DRY's breakers."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from logitry.contract import checks
from logitry.contract.arrays import bit_mask
from logitry.contract.controls import Dry, Sequences
from logitry.contract.deadlines import check_wanted
from logitry.contract.params import SamplingParams
from logitry.text.tokenizers.tokenizer import Tokenizer

Tokens = tuple[int, ...]
_CHARACTERS_AT_A_TIME = 1 << 16
_GREATEST_PENALTY = 1e30


def takes_a_space(text: str) -> bool:
    """Chinese and Japanese put none between words."""
    return text[0].isalnum() and unicodedata.east_asian_width(text[0]) not in ("W", "F")


def bad_words(words: Sequence[str], tokenizer: Tokenizer, max_model_len: int) -> list[Tokens]:
    bare = [word.lstrip(" ") for word in words if word.strip(" ")]
    forms = sorted({*words, *bare, *(f" {word}" for word in bare)})
    # A word that no prompt and output could hold bans nothing.
    fitting = (form for form in forms if not tokenizer.plainly_exceeds(form, max_model_len, "bad_words"))
    return list(filter(None, _spelled(fitting, tokenizer, "bad_words")))


def biases(params: SamplingParams, tokenizer: Tokenizer) -> tuple[Sequences | None, Sequences | None]:
    """Controls.sequence_bias and Controls.favoured. A phrase that is disfavoured loses its bias on its last token."""
    given = [(tuple(ids), bias) for ids, bias in params.sequence_bias]
    checks.in_vocabulary("sequence_bias", [max(ids) for ids, _ in given], tokenizer.vocabulary.size)
    favoured: dict[Tokens, float] = {}
    for tokens, bias in _phrase_spellings(params.phrase_bias or {}, tokenizer).items():
        given += [(tokens, bias)] * (bias < 0)
        for length in range(1, len(tokens) + 1 if bias > 0 else 0):
            favoured[tokens[:length]] = max(favoured.get(tokens[:length], 0), bias)
    return _sequences(given), _sequences(list(favoured.items()))


def dry(params: SamplingParams, tokenizer: Tokenizer, max_model_len: int) -> Dry | None:
    last_n = max_model_len if params.dry_penalty_last_n < 0 else min(params.dry_penalty_last_n, max_model_len)
    if not params.dry_multiplier or last_n <= params.dry_allowed_length:
        return None
    pieces = tokenizer.vocabulary.pieces
    lone, longer = np.zeros(len(pieces), bool), []
    for breaker in params.dry_sequence_breakers:
        check_wanted()
        text = breaker.encode()
        lone |= [text in piece for piece in pieces]
        # As in llama.cpp: a token that ends with a beginning of the breaker, and then the usual spelling of the rest.
        rests = _spelled((breaker[cut:] for cut in range(1, len(breaker))), tokenizer, "dry_sequence_breakers")
        for cut, rest in enumerate(rests, 1):
            head = breaker[:cut].encode()
            longer += [(token, *rest) for token, piece in enumerate(pieces) if rest and piece.endswith(head)]
    growth = math.log(params.dry_base)
    longest = min(params.dry_allowed_length + int(math.log(_GREATEST_PENALTY) / growth) if growth else last_n, last_n)
    settings = params.dry_multiplier, params.dry_base, params.dry_allowed_length
    return Dry(*settings, longest, last_n, bit_mask(lone), Sequences.of(longer))


def _phrase_spellings(phrases: Mapping[str, float], tokenizer: Tokenizer) -> dict[Tokens, float]:
    """A form that is listed itself keeps its own bias."""
    forms: dict[str, float] = {}
    for change_case in (lambda text: text[0].lower() + text[1:], lambda text: text[0].upper() + text[1:], str):
        for phrase, bias in phrases.items():
            text = change_case(phrase.lstrip(" ") or phrase)
            forms |= dict.fromkeys([text] if text[0].isspace() else [text, f" {text}"], bias)
    spelled = zip(_spelled(forms, tokenizer, "phrase_bias"), forms.values(), strict=True)
    pieces = tokenizer.vocabulary.pieces
    # Where a space is a token of its own, it is no part of the word.
    return {tokens[len(tokens) > 1 and pieces[tokens[0]] == b" " :]: bias for tokens, bias in spelled if tokens}


def _spelled(texts: Iterable[str], tokenizer: Tokenizer, param: str) -> Iterator[Tokens]:
    batch: list[str] = []
    size = 0
    for text in itertools.chain(texts, [None]):
        if batch and (text is None or size > _CHARACTERS_AT_A_TIME):
            check_wanted()
            spelled, batch, size = tokenizer.spell(batch, param), [], 0
            checks.in_vocabulary(param, [max(tokens, default=0) for tokens in spelled], tokenizer.vocabulary.size)
            yield from map(tuple, spelled)
        if text is not None:
            batch.append(text)
            size += len(text)


def _sequences(pairs: Sequence[tuple[Tokens, float]]) -> Sequences | None:
    return Sequences.of(*zip(*pairs, strict=True)) if pairs else None
