"""What each token adds to a text."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from logitry.contract.controls import TokenBytes


class Vocabulary:
    """One entry for each of the model's ids. A piece may be a part of a character."""

    def __init__(
        self,
        pieces: list[bytes],
        known: np.ndarray,
        special_ids: Collection[int],
        eos_ids: Sequence[int],
        cleans_spaces: bool = False,
    ) -> None:
        self.size = len(pieces)
        self.pieces = pieces
        self.known = known  # bool [size]: false for the ids that the tokenizer lacks, whose pieces are empty
        self.special_ids = frozenset(special_ids)
        self.eos_ids = tuple(dict.fromkeys(eos_ids))
        self.cleans_spaces = cleans_spaces  # whether a text passes through a SpaceCleaner
        self.visible_pieces = pieces.copy()
        for token in special_ids:
            self.visible_pieces[token] = b""

    def shown(self, skip_special_tokens: bool) -> list[bytes]:
        return self.visible_pieces if skip_special_tokens else self.pieces

    def token_bytes(self, skip_special_tokens: bool) -> TokenBytes:
        return self._visible_bytes if skip_special_tokens else self._all_bytes

    @cached_property
    def _visible_bytes(self) -> TokenBytes:
        return _flattened(self.visible_pieces)

    @cached_property
    def _all_bytes(self) -> TokenBytes:
        return _flattened(self.pieces)


def _flattened(pieces: list[bytes]) -> TokenBytes:
    data = np.frombuffer(bytearray().join(pieces), np.uint8)
    return TokenBytes(data, np.cumsum([0, *map(len, pieces)], dtype=np.int32))
