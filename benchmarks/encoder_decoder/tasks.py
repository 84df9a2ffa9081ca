"""The two workloads. Peers' environments import this too, so it needs only the standard library."""

from pathlib import Path
from typing import Any, NamedTuple


class Task(NamedTuple):
    model: str
    texts: list[str]
    settings: dict[str, Any]  # of transformers' `generate`, on top of the model's own


def _lines(name: str) -> list[str]:
    return Path(__file__).with_name("texts").joinpath(name).read_text(encoding="utf-8").splitlines()


SENTENCES = [f"translate English to German: {sentence}" for sentence in _lines("sentences.txt")]
ARTICLES = _lines("articles.txt")
TASKS = {
    "translate": Task("google-t5/t5-small", SENTENCES, {"num_beams": 4, "early_stopping": True, "max_new_tokens": 128}),
    "summarise": Task("facebook/bart-large-cnn", ARTICLES[:4], {}),
}
