"""A model that has no family file, and runs through transformers' own code with our attention."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from logitry.models.spec import CacheSizes, Store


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
    source_stack: None = None  # a model with an encoder is refused, as is a recurrent one

    def stores(self, max_length: int) -> dict[int, Store]:
        return {
            number: Store.of_tokens(op.kv_heads * (op.key_width + op.value_width), [op.sliding_window], max_length)
            for number, op in enumerate(self.attentions)
        }

    def cache_sizes(self, max_length: int) -> CacheSizes:
        return CacheSizes.of(self.stores(max_length).values())
