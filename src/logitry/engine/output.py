"""One output as it grows: its text, the rules that end it, and the part not yet streamed."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

from logitry.backends.protocol import Alternatives
from logitry.constraints.protocol import Found
from logitry.contract.controls import NO_TOKEN
from logitry.contract.fields.values import alternatives
from logitry.contract.outputs import CompletionOutput, Delta, FinishReason, Logprob, TokenLogprobs, set_type
from logitry.contract.params import banning_fields
from logitry.engine.request import Request
from logitry.text.chat.reasoning import ANSWERING, Phase, Split
from logitry.text.tokenizers.spaces import SpaceCleaner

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


def stop_at_end(request: Request, tokens: Sequence[int]) -> Stop | None:
    """The stop string that the last token completes, if that counts. None before it did."""
    output = Output(request)
    for length, token in enumerate(tokens, 1):
        output.add(token, is_end=False, may_stop=length == len(tokens))
    return output.stop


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
    causes = banning_fields(request.params) + ["the constraint"] * bool(request.constraint)
    return f"no token is left after applying {' and '.join(causes)}" if causes else "the model's logits are not finite"


class Output:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.tokens: list[int] = []
        self._text_tokens: list[int] = []  # the same, without the end token and what heals the prompt
        self._unhealed = len(request.healing.text) if request.healing else 0  # bytes
        self.logprobs: list[TokenLogprobs] | None = None if request.params.logprobs is None else []
        self.total_logprob = 0.0
        self.finish_reason: FinishReason | None = None
        self._stop_reason: str | int | None = None
        self.stop: Stop | None = None
        self._text, self._thought = bytearray(), bytearray()
        self._stage = request.reasoning.start if request.reasoning else ANSWERING
        self._first_of_answer = request.forced_opening  # of the text's tokens
        # The model may end its JSON with a line break, which is no part of the text.
        self._is_one_line = request.params.guided_json is not None and request.params.guided_whitespace_pattern is None
        self._stop_state = self._scanned = 0
        self._unshown: list[range] = []  # among the scanned bytes: special tokens that only a stop string sees
        self._sent_tokens = self._sent_bytes = self._sent_thought = 0
        self._decoders = (_Decoder("replace"), _Decoder("replace")) if request.stream else None
        self._stream_cleaner = self._cleaner() if request.stream else None

    def add(self, token: int, is_end: bool, may_stop: bool = True) -> None:
        request = self._request
        self.tokens.append(token)
        if is_end:
            if token == request.controls.last_token and len(self.tokens) == request.controls.max_tokens:
                self.finish("length")  # it was forced
            else:
                self.finish("stop", token if token in request.params.stop_token_ids else None)
            return
        if self._unhealed and request.healing:
            self._unhealed, beyond = request.healing.advance(self._unhealed, token)
            for each in beyond:
                if self.stop is None:
                    self._write(each, may_stop)
        else:
            self._write(token, may_stop)
        if self.finish_reason is None and len(self.tokens) == request.controls.max_tokens:
            self.finish("length")

    def _write(self, token: int, may_stop: bool) -> None:
        request = self._request
        self._text_tokens.append(token)
        if self._stage.phase is Phase.ANSWER:
            self._answer(request.pieces[token], token, may_stop)
        else:
            assert request.reasoning is not None
            self._sort(request.reasoning.markers.split(self._stage, token, request.pieces), may_stop)

    def follow(self, other: "Output", length: int) -> None:
        """Catch up with so many of another's tokens, none of which ended it."""
        start = len(self.tokens)
        for token in other.tokens[start:length]:
            self.add(token, is_end=False, may_stop=False)
        if self.logprobs is not None and other.logprobs is not None:
            self.logprobs += other.logprobs[start:length]

    def continue_stream(self, other: "Output") -> None:
        """From an output that has followed this one, and has been streamed in its place."""
        self._sent_tokens, self._sent_bytes = other._sent_tokens, other._sent_bytes
        self._sent_thought = other._sent_thought
        self._decoders, self._stream_cleaner = other._decoders, other._stream_cleaner

    def _sort(self, split: Split, may_stop: bool) -> None:
        """Into the thinking and the answer."""
        self._stage, self._first_of_answer = split.stage, len(self._text_tokens) - len(split.answer_tokens)
        self._thought += split.thought
        pieces = [(self._request.pieces[token], token) for token in split.answer_tokens]
        for piece, token in pieces or [(split.answer, NO_TOKEN)]:
            if self.stop is None:
                self._answer(piece, token, may_stop)

    def _answer(self, piece: bytes, token: int, may_stop: bool) -> None:
        if self._is_one_line:
            piece = piece.rstrip(b"\n")
        self._text += piece
        if (stops := self._request.stops) is None:
            return
        start = self._scanned
        if token in stops.named:
            piece = stops.named[token]
            self._unshown.append(range(start, start + len(piece)))
        self._scanned += len(piece)
        self._stop_state, matches = stops.scan(self._stop_state, piece)
        if may_stop and len(self.tokens) > self._request.controls.min_tokens:
            for end, string in matches:
                if stop := self._judge(string, start + end):
                    del self._text[stop.kept_bytes :]
                    self.stop = stop
                    self.finish("stop", string)
                    return

    def _judge(self, string: str, end: int) -> Stop | None:
        """A stop string counts only if what it leaves has the required strings and words, and meets the constraint."""
        request = self._request
        kept = self._shown(end - (0 if request.params.include_stop_str_in_output else len(string.encode())))
        for texts in alternatives(request.params.required_strings):
            if all(self._text.find(text.encode(), 0, kept) < 0 for text in texts):
                return None
        if request.wording and not request.wording.has_required(bytes(self._text[:kept])):
            return None
        return None if (node := self._match(kept)) is None else Stop(string, kept, node)

    def _match(self, kept: int) -> int | None:
        request = self._request
        if request.constraint is None:
            return 0
        opening = sum(len(request.pieces[token]) for token in self.tokens[: request.forced_opening])
        return request.constraint.match(self._text_tokens[self._first_of_answer :], bytes(self._text[opening:kept]))

    def _shown(self, scanned: int) -> int:
        """How many of the first scanned bytes are in the text."""
        return scanned - sum(min(max(scanned - each.start, 0), len(each)) for each in self._unshown)

    @property
    def _hidden_bytes(self) -> int:
        return int(self._request.hides_space and self._text.startswith(b" "))

    def _cleaner(self) -> SpaceCleaner | None:
        """A constrained text stays as its constraint saw it."""
        request = self._request
        return SpaceCleaner(request.params) if request.vocabulary.cleans_spaces and not request.constraint else None

    def _cleaned(self, text: str, cleaner: SpaceCleaner | None) -> str:
        """A stop string that is cut off, such as ".", still takes the space before it."""
        if cleaner is None:
            return text
        cut = self.stop.string if self.stop and not self._request.params.include_stop_str_in_output else ""
        cut = cut.partition(" ")[0]
        return cleaner.add(text + cut, final=self.finish_reason is not None).removesuffix(cut)

    def finish(self, reason: FinishReason, stop_reason: str | int | None = None) -> None:
        if self._stage.phase is not Phase.ANSWER and (reasoning := self._request.reasoning):
            first = self._first_of_answer - len(self._stage.tokens)
            self._sort(reasoning.markers.flush(self._stage, self._request.pieces), may_stop=False)
            self._first_of_answer = first
        self.finish_reason, self._stop_reason = reason, stop_reason

    def delta(self, index: int) -> Delta:
        """What has been added since the last call, less any text that may yet turn out to be a stop string."""
        assert self._decoders is not None
        stops, final = self._request.stops, self.finish_reason is not None
        safe = len(self._text) if final or stops is None else self._shown(self._scanned - stops.held(self._stop_state))
        text = self._decoders[0].decode(self._text[max(self._sent_bytes, self._hidden_bytes) : safe], final)
        text = self._cleaned(text, self._stream_cleaner)
        thought = self._decoders[1].decode(self._thought[self._sent_thought :], final) if self._thought else ""
        new = slice(self._sent_tokens, None)
        self._sent_tokens, self._sent_bytes, self._sent_thought = len(self.tokens), safe, len(self._thought)
        logprobs = None if self.logprobs is None else self.logprobs[new]
        return Delta(index, text, self.tokens[new], logprobs, self.finish_reason, self._stop_reason, thought)

    def complete(self, index: int, node: int, score: float | None = None) -> None:
        """Hand the finished output to its request. `node` is where its tokens lead in the request's trie."""
        assert self.finish_reason is not None
        request, found = self._request, Found()
        if request.constraint is not None and self.finish_reason != "error":
            is_walked_here = request.constraint.trie is not None and request.controls.trie is None
            reached = self.stop.node if self.stop else self._match(len(self._text)) if is_walked_here else node
            found = found if reached is None else request.constraint.found(reached)
        if request.stream:
            request.deltas.append(self.delta(index))
        request.outputs.append(
            CompletionOutput(
                index=index,
                text=self._cleaned(self._text[self._hidden_bytes :].decode(errors="replace"), self._cleaner()),
                token_ids=self.tokens,
                logprobs=self.logprobs,
                cumulative_logprob=self.total_logprob if request.controls.normalise else None,
                score=score,
                item_index=found.item_index,
                item_ids=found.item_ids,
                finish_reason=self.finish_reason,
                stop_reason=self._stop_reason,
                reasoning=self._thought.decode(errors="replace") or None,
            )
        )
        if self.finish_reason == "stop":
            set_type(request.outputs[-1], request.params.guided_json)


def fail_missing_outputs(request: Request, message: str) -> None:
    """Those that a fault has kept from being completed come out empty."""
    present = {output.index for output in request.outputs}
    for index in sorted(set(range(1 if request.controls.beams else request.params.n)) - present):
        output = Output(request)
        output.finish("error", message)
        output.complete(index, 0)
