"""Word errors, after Whisper's own normaliser of English."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from .processes import checkpoint
from .recordings import Recording


@cache
def _normaliser() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer(json.loads((checkpoint("tiny") / "normalizer.json").read_bytes()))


def words(text: str) -> list[str]:
    """Each digit is a word, since the normaliser joins numbers that follow each other, even across sentences."""
    return re.findall(r"\d|[^\W\d]+", re.sub(r"\bone\b", "1", _normaliser()(text)))


def edit_distance(said: Sequence[str], heard: Sequence[str]) -> int:
    others, places = np.array(heard, dtype=str), np.arange(len(heard) + 1)
    row = places
    for count, word in enumerate(said, 1):
        no_insertion = np.append(count, np.minimum(row[1:] + 1, row[:-1] + (others != word)))
        row = np.minimum.accumulate(no_insertion - places) + places
    return int(row[-1])


def share(errors: int, total: int) -> str:
    return f"{errors} of {total} ({errors / max(total, 1):.1%})"


def word_errors(recordings: Sequence[Recording], texts: Sequence[str]) -> str:
    pairs = [(words(each.text), words(text)) for each, text in zip(recordings, texts, strict=True)]
    return share(sum(edit_distance(*pair) for pair in pairs), sum(len(said) for said, _ in pairs))
