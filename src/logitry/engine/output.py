"""One output as it grows: its text, the rules that end it, and the part not yet streamed."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

from logitry.backends.protocol import NO_TOKEN, Alternatives
from logitry.constraints.protocol import Found
from logitry.contract.outputs import CompletionOutput, Delta, FinishReason, Logprob, TokenLogprobs, set_type
from logitry.engine.request import Request

_Decoder = codecs.getincrementaldecoder("utf-8")


class Stop(NamedTuple):
    string: str
    kept_bytes: int
    node: int  # in the request's trie, of the item that is left


def is_end_token(request: Request, token: int, node_moved: bool) -> bool:
    """An exhausted constraint's EOS ends an output even under ignore_eos, but an EOS inside an item does not."""
    if token in request.end_ids:
        return True
    return request.constraint is not None and not node_moved and token in request.vocabulary.eos_ids


def first_stop(request: Request, tokens: Sequence[int], text: bytes, matches: list[tuple[int, str]]) -> Stop | None:
    """The first stop string that counts, of those that the last token completed. `text` includes that token's."""
    if len(tokens) <= request.controls.min_tokens:
        return None
    piece_start = len(text) - len(request.pieces[tokens[-1]])
    for end, string in matches:
        kept = piece_start + end - (0 if request.params.include_stop_str_in_output else len(string.encode()))
        node: int | None = 0
        if request.constraint is not None:
            opening = sum(len(request.pieces[token]) for token in tokens[: request.forced_opening])
            node = request.constraint.match(tokens[request.forced_opening :], text[opening:kept])
        if node is not None:
            return Stop(string, kept, node)
    return None


def token_logprobs(
    request: Request, token: int, logprob: float, rank: int, alternatives: Alternatives, row: int, count: int
) -> TokenLogprobs:
    ranked = zip(alternatives.tokens[row, :count].tolist(), alternatives.logprobs[row, :count].tolist(), strict=True)
    entries = [(token, float(logprob), int(rank))]
    entries += [
        (other, value, place) for place, (other, value) in enumerate(ranked, 1) if other not in (token, NO_TOKEN)
    ]
    pieces = request.vocabulary.pieces
    return {id_: Logprob(value, place, pieces[id_].decode(errors="replace")) for id_, value, place in entries}


def no_token_message(request: Request) -> str:
    bans = ["min_tokens", "allowed_token_ids", "bad_words", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"]
    causes = [name for name in bans if getattr(request.params, name)] + ["the constraint"] * bool(request.constraint)
    return f"no token is left after applying {' and '.join(causes)}" if causes else "the model's logits are not finite"


class Output:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.tokens: list[int] = []
        self.logprobs: list[TokenLogprobs] | None = None if request.params.logprobs is None else []
        self.total_logprob = 0.0
        self.finish_reason: FinishReason | None = None
        self._stop_reason: str | int | None = None
        self._stop: Stop | None = None
        self._text = bytearray()
        self._stop_state = 0
        self._sent_tokens = self._sent_bytes = 0
        self._decoder = _Decoder("replace") if request.stream else None

    def add(self, token: int, is_end: bool) -> None:
        request = self._request
        self.tokens.append(token)
        if is_end:
            if token == request.controls.last_token and len(self.tokens) == request.controls.max_tokens:
                self.finish("length")  # it was forced
            else:
                self.finish("stop", token if token in request.params.stop_token_ids else None)
            return
        piece = request.pieces[token]
        self._text += piece
        if request.stops is not None:
            self._stop_state, matches = request.stops.scan(self._stop_state, piece)
            if matches and (stop := first_stop(request, self.tokens, bytes(self._text), matches)):
                del self._text[stop.kept_bytes :]
                self._stop = stop
                self.finish("stop", stop.string)
                return
        if len(self.tokens) == request.controls.max_tokens:
            self.finish("length")

    @property
    def _hidden_bytes(self) -> int:
        return int(self._request.hides_space and self._text.startswith(b" "))

    def finish(self, reason: FinishReason, stop_reason: str | int | None = None) -> None:
        self.finish_reason, self._stop_reason = reason, stop_reason

    def delta(self, index: int) -> Delta:
        """What has been added since the last call, less any text that may yet turn out to be a stop string."""
        assert self._decoder is not None
        stops, final = self._request.stops, self.finish_reason is not None
        safe = len(self._text) - (0 if final or stops is None else stops.held(self._stop_state))
        text = self._decoder.decode(self._text[max(self._sent_bytes, self._hidden_bytes) : safe], final)
        new = slice(self._sent_tokens, None)
        self._sent_tokens, self._sent_bytes = len(self.tokens), safe
        logprobs = None if self.logprobs is None else self.logprobs[new]
        return Delta(index, text, self.tokens[new], logprobs, self.finish_reason, self._stop_reason)

    def complete(self, index: int, node: int, score: float | None = None) -> None:
        """Hand the finished output to its request. `node` is where its tokens lead in the request's trie."""
        assert self.finish_reason is not None
        request, found = self._request, Found()
        if request.constraint is not None and self.finish_reason != "error":
            found = request.constraint.found(self._stop.node if self._stop else node)
        if request.stream:
            request.deltas.append(self.delta(index))
        request.outputs.append(
            CompletionOutput(
                index=index,
                text=self._text[self._hidden_bytes :].decode(errors="replace"),
                token_ids=self.tokens,
                logprobs=self.logprobs,
                cumulative_logprob=self.total_logprob if request.controls.normalise else None,
                score=score,
                item_index=found.item_index,
                item_ids=found.item_ids,
                finish_reason=self.finish_reason,
                stop_reason=self._stop_reason,
            )
        )
        if self.finish_reason == "stop":
            set_type(request.outputs[-1], request.params.guided_json)
