"""Our vocabulary, in the shape that llguidance's TokenizerWrapper asks for.

Two kinds of token that no model writes may follow it, each from a new word of the mask. *Markers* stand for catalogues.
*Spare bytes* are those for which the vocabulary has no token, as T5's has none for "{" or for half of "ü". llguidance
spells forced text down to single bytes, and where it cannot, its mask is for the wrong place.
"""

import functools

import numpy as np

from logitry.constraints.grammars.translation import TokenNames
from logitry.constraints.schema.catalogs import MARKERS
from logitry.contract.arrays import has_bits
from logitry.contract.tenants import current_tenant
from logitry.resources.tenant_cache import tenant_cache
from logitry.text.tokenizers.tokenizer import Tokenizer

MOST_FORCED_BYTES = 256  # that are spelled at once
# Spare bytes cost each mask a copy, which a vocabulary that lacks only rare ones is spared.
_COMMON_BYTES = {*b"\t\n\r", *range(0x20, 0x7F), *range(0xC2, 0xF0)}
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]


class GrammarTokens:
    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, has_markers: bool) -> None:
        vocabulary = tokenizer.vocabulary
        self.eos_token_id = vocabulary.eos_ids[0]
        self.special_token_ids = sorted(vocabulary.special_ids.union(vocabulary.eos_ids))
        self.tokens = vocabulary.pieces.copy()
        self.first_marker = self._add([b"<|marker %d|>" % number for number in range(MARKERS)]) if has_markers else 0
        self.special_token_ids += range(self.first_marker, len(self.tokens)) if has_markers else ()
        self.size = len(self.tokens)  # without the spare bytes
        self.words = -(-self.size // 32)  # of a mask, likewise
        special = set(self.special_token_ids)
        present = {piece[0] for token, piece in enumerate(self.tokens) if len(piece) == 1 and token not in special}
        self.spare_bytes = [] if present >= _COMMON_BYTES else [byte for byte in _UTF8_BYTES if byte not in present]
        if self.spare_bytes:
            self._add([bytes([byte]) for byte in self.spare_bytes])
        self.text_pieces = [b"" if token in special else piece for token, piece in enumerate(self.tokens)]
        self.line_breaks = [token for token in range(self.size) if self.text_pieces[token] in (b"\n", b"\n\n")]
        self._tokenizer = tokenizer
        self._cached_spelling = tenant_cache(4096)(self._spelling)
        self.has_tenants = False

    @functools.cached_property
    def names(self) -> TokenNames:
        special = tuple((self.tokens[token], token) for token in self.special_token_ids)
        tags = tuple((piece, token) for token, piece in enumerate(self.text_pieces) if piece[:1] + piece[-1:] == b"<>")
        return TokenNames(self.size, special, tags, self.first_marker)

    def wide(self, words: np.ndarray) -> np.ndarray:
        """Where llguidance can write this mask, or these: in place, unless there are spare bytes."""
        return np.empty((*words.shape[:-1], -(-len(self.tokens) // 32)), np.int32) if self.spare_bytes else words

    def lacking(self, wide: np.ndarray) -> str:
        """The ASCII characters among the spare bytes that a mask allows."""
        allowed = (byte for place, byte in enumerate(self.spare_bytes) if has_bits(wide[self.words :], place))
        return bytes(allowed).decode("ascii", "ignore")

    def __call__(self, forced: bytes) -> list[int]:
        """Where a grammar forces a text, llguidance allows only this spelling of it."""
        is_for_unknown_tenant = self.has_tenants and not current_tenant()  # as on llguidance's own threads
        return (self._spelling if is_for_unknown_tenant else self._cached_spelling)(forced[:MOST_FORCED_BYTES])

    def _add(self, pieces: list[bytes]) -> int:
        """Returns the id of the first."""
        self.tokens += [b""] * (-len(self.tokens) % 32) + pieces
        return len(self.tokens) - len(pieces)

    def _spelling(self, forced: bytes) -> list[int]:
        text = forced.decode(errors="ignore")
        [tokens] = self._tokenizer.spell([text], "guided_grammar")
        if b"".join(self.text_pieces[token] for token in tokens if token < self.size) == text.encode():
            return tokens
        # The tokenizer normalised the text, lacks a character of it, or took a part of it for a special token.
        tokens, short = [], self._short_tokens
        for character in map(str.encode, text):
            for piece in [character] if character in short else (bytes([byte]) for byte in character):
                if piece not in short:
                    return tokens
                tokens.append(short[piece])
        return tokens

    @functools.cached_property
    def _short_tokens(self) -> dict[bytes, int]:
        """Those that may be one character."""
        return {piece: token for token, piece in enumerate(self.text_pieces) if 0 < len(piece) <= 4}
