"""Log-probabilities in the shapes of the two routes."""

import codecs
from collections.abc import Sequence
from typing import Any

from logitry.contract.outputs import Logprob, TokenLogprobs
from logitry.service.bodies.wire import finite

Pieces = Sequence[bytes]  # by token id


def completion_logprobs(
    entries: Sequence[TokenLogprobs | None], tokens: Sequence[int], offsets: list[int], count: int, pieces: Pieces
) -> dict[str, Any]:
    pairs = list(zip(entries, tokens, strict=True))
    return {
        "tokens": [_label(pieces[token]) for token in tokens],
        "token_logprobs": [finite(entry[token].logprob) if entry else None for entry, token in pairs],
        "top_logprobs": [
            entry and {_label(pieces[each]): finite(entry[each].logprob) for each in [*_likeliest(entry, count), token]}
            for entry, token in pairs
        ],
        "text_offset": offsets,
    }


def chat_logprobs(
    entries: Sequence[TokenLogprobs], tokens: Sequence[int], count: int, pieces: Pieces
) -> dict[str, Any]:
    def described(token: int, found: Logprob) -> dict[str, Any]:
        return {"token": _label(pieces[token]), "logprob": finite(found.logprob), "bytes": list(pieces[token])}

    content = [
        described(token, entry[token])
        | {"top_logprobs": [described(each, entry[each]) for each in _likeliest(entry, count)]}
        for entry, token in zip(entries, tokens, strict=True)
    ]
    return {"content": content, "refusal": None}


def prompt_logprobs(entries: Sequence[TokenLogprobs | None], count: int) -> list[dict[int, Any] | None]:
    """As vLLM has them: by token id, the actual token first."""

    def described(found: Logprob) -> dict[str, Any]:
        return {"logprob": finite(found.logprob), "rank": found.rank, "decoded_token": found.decoded_token}

    return [
        entry and {each: described(entry[each]) for each in [next(iter(entry)), *_likeliest(entry, count)]}
        for entry in entries
    ]


class Offsets:
    """Where each token starts in a text, counted in characters."""

    def __init__(self, pieces: Pieces, start: int = 0) -> None:
        self._pieces = pieces
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.end = start

    def advance(self, tokens: Sequence[int]) -> list[int]:
        starts = []
        for token in tokens:
            starts.append(self.end)
            self.end += len(self._decoder.decode(self._pieces[token]))
        return starts


def prompt_offsets(text: str, tokens: Sequence[int], pieces: Pieces) -> list[int]:
    """Measured from the end, since what a tokenizer adds to a prompt (BOS, a space) comes first."""
    offsets = Offsets(pieces)
    starts = offsets.advance(tokens)
    return [max(0, start + len(text) - offsets.end) for start in starts]


def _likeliest(entry: TokenLogprobs, count: int) -> list[int]:
    return sorted(entry, key=lambda token: entry[token].rank)[:count]


def _label(piece: bytes) -> str:
    """OpenAI's spelling, which keeps apart the tokens that are parts of characters."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
