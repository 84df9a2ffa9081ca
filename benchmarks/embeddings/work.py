"""The models and the texts. Standard library only, as the peers import it."""

import random
from pydoc_data.topics import topics

from ..common.texts import reference_paragraphs

MODELS = {"embed": "sentence-transformers/all-MiniLM-L6-v2", "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2"}
QUESTION = "When is a finally clause run?"
QUERIES = [f"What does {topic} mean in Python?" for topic in sorted(topics)]
_LENGTHS = range(100, 700)  # characters, which come to 64 tokens on average


def paragraphs(count: int) -> list[str]:
    """From Python's language reference."""
    return random.Random(0).sample([text for text in reference_paragraphs() if len(text) in _LENGTHS], count)
