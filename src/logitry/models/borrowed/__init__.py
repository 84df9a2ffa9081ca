"""A model that has no family file, and runs through transformers' own code with our attention."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class BorrowedAttention(NamedTuple):
    heads: int
    kv_heads: int
    key_width: int
    value_width: int
    sliding_window: int  # 0 for none


@dataclass(frozen=True, kw_only=True)
class BorrowedModel:
    folder: Path
    vocab_size: int
    max_positions: int
    parameters: int
    width: int  # of the head's input
    attentions: tuple[BorrowedAttention, ...]  # in the order in which a forward pass calls them
    row_state: int = 0  # a recurrent model is refused

    @property
    def token_state(self) -> int:
        """How many numbers the KV cache keeps for each token."""
        return sum(each.kv_heads * (each.key_width + each.value_width) for each in self.attentions)


def describe_borrowed(folder: Path) -> BorrowedModel:
    """From the config alone. Refuses a model that cannot run this way."""
    from logitry.models.borrowed.survey import survey  # torch and transformers are optional, and slow to import

    return survey(folder)
