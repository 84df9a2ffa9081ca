"""A model that has no family file, and runs through transformers' own code."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class BorrowedModel:
    folder: Path
    vocab_size: int
    max_positions: int
    parameters: int
    token_state: int  # how many numbers the KV cache keeps for each token


def describe_borrowed(folder: Path) -> BorrowedModel:
    """From the config alone. Refuses a model that cannot run this way."""
    raise NotImplementedError
