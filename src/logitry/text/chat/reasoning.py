"""Telling a model's thinking from its answer, a token at a time.

The markers are found in the tokens' bytes, since some are special tokens and others are spelt in several ways.
"""

import enum
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitry.text.chat import conventions
from logitry.text.tokenizers.tokenizer import Tokenizer

_MARKERS = {  # what opens the thinking, what closes it, and what may head the answer
    conventions.THINK_TAGS: ("<think>", "</think>", ()),
    conventions.MISTRAL_THINK_TAGS: ("[THINK]", "[/THINK]", ()),
    conventions.GEMMA_CHANNELS: ("<|channel>thought\n", "<channel|>", ()),
    conventions.GPT_OSS_CHANNELS: (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant",
        ("<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>"),
    ),
}
_GAPS = (b"\n", b"\n\n")  # between the thinking and the answer, and part of neither


class Phase(enum.Enum):
    BEFORE = enum.auto()  # the thinking may yet open
    THINKING = enum.auto()
    AFTER = enum.auto()  # a gap or a heading may yet come
    ANSWER = enum.auto()


class Stage(NamedTuple):
    """How far an output has come. `held` may turn out to begin a marker; outside the thinking, `tokens` spell it."""

    phase: Phase
    held: bytes = b""
    tokens: tuple[int, ...] = ()


class Split(NamedTuple):
    """The stage after a token, and what that token has added to each part."""

    stage: Stage
    thought: bytes = b""
    answer: bytes = b""
    answer_tokens: tuple[int, ...] = ()


ANSWERING = Stage(Phase.ANSWER)


class Markers:
    """A convention of reasoning, in one vocabulary."""

    def __init__(self, convention: str, tokenizer: Tokenizer) -> None:
        opening, closing, headings = _MARKERS[convention]
        self.vocabulary = tokenizer.vocabulary
        self.opening, self.closing = opening.encode(), closing.encode()
        headed = tuple(heading.encode() for heading in headings)
        self._leads = {Phase.BEFORE: headed, Phase.AFTER: headed + _GAPS}
        self._tokenizer, self._closes_after_line_break = tokenizer, convention == conventions.THINK_TAGS

    def stage_after(self, prompt: np.ndarray) -> Stage:
        """A template may open the thinking, or close it. Only the last turn, which a special token starts, counts."""
        starts = np.flatnonzero(np.isin(prompt, list(self.vocabulary.special_ids - {*self._spellings[self.opening]})))
        turn = self._text(prompt[starts[-1] if len(starts) else 0 :].tolist())
        if turn.rstrip().endswith(self.closing):
            return ANSWERING
        return Stage(Phase.THINKING if turn.rfind(self.opening) > turn.rfind(self.closing) else Phase.BEFORE)

    def skipping(self, prompt: np.ndarray, is_switched_off: bool) -> str:
        """What takes the model from the end of the prompt to its answer, with no thought between."""
        phase, headings = self.stage_after(prompt).phase, self._leads[Phase.BEFORE]
        if phase is Phase.ANSWER or (phase is Phase.BEFORE and is_switched_off and not headings):
            return ""
        if phase is Phase.BEFORE and headings:
            return headings[0].decode()
        ending = self.closing + (headings[0] if headings else _GAPS[1])
        return (self.opening * (phase is Phase.BEFORE) + ending).decode()

    def split(self, stage: Stage, token: int, pieces: Sequence[bytes]) -> Split:
        """`pieces` has what each token shows in a text."""
        if stage.phase is Phase.ANSWER:
            return Split(stage, b"", pieces[token], (token,))
        if stage.phase is Phase.THINKING:
            may_close = token in self._spellings[self.closing]
            return self._thinking(stage.held + (self.vocabulary.pieces if may_close else pieces)[token])
        stage = Stage(stage.phase, stage.held + self.vocabulary.pieces[token], (*stage.tokens, token))
        if stage.phase is Phase.BEFORE:
            text = stage.held.removeprefix(b"\n")
            if text.startswith(self.opening):
                return self._thinking(text[len(self.opening) :])
            if self.opening.startswith(text):
                return Split(stage)
        if stage.phase is Phase.AFTER and stage.held == _GAPS[0]:  # which may be half of the wider one
            return Split(stage._replace(tokens=()))
        if stage.held in self._leads[stage.phase]:
            return Split(ANSWERING)
        if any(lead.startswith(stage.held) for lead in self._leads[stage.phase]):
            return Split(stage)
        return self.flush(stage, pieces)

    def flush(self, stage: Stage, pieces: Sequence[bytes]) -> Split:
        """What is held has turned out to be no marker."""
        if stage.phase is Phase.THINKING:
            return Split(ANSWERING, stage.held)
        return Split(ANSWERING, b"", b"".join(pieces[token] for token in stage.tokens), stage.tokens)

    def next_tokens(self, stage: Stage) -> list[int]:
        """The tokens that go on with a marker in its usual spelling. In the thinking, that is one token."""
        if stage.phase is Phase.THINKING:
            return [self._steps[self.closing].get(stage.held, self._spellings[self.closing][0])]
        markers = self._leads[stage.phase] + ((self.opening,) if stage.phase is Phase.BEFORE else ())
        return [self._steps[marker][stage.held] for marker in markers if stage.held in self._steps[marker]]

    @property
    def overhead(self) -> int:
        """The most tokens that all the markers of one output take."""
        return sum(map(len, self._spellings.values()))

    @cached_property
    def last_of_thought(self) -> list[int]:
        """The tokens with which a budget may run out, or none if any may.

        A model that meets `</think>` in the middle of a line starts to think again in its answer.
        """
        if not self._closes_after_line_break:
            return []
        line_ends = [token for token, piece in enumerate(self.vocabulary.visible_pieces) if piece.endswith(b"\n")]
        return [*line_ends, self._spellings[self.closing][0]] if line_ends else []

    @cached_property
    def overshooting(self) -> dict[bytes, list[int]]:
        """By what is held in the thinking: the tokens that would both close it and begin the answer."""
        closing, pieces = self.closing, self.vocabulary.pieces
        ends = tuple(closing[start:] for start in range(1, len(closing)))
        suspects = [token for token, piece in enumerate(pieces) if piece.startswith(ends) or closing in piece]
        return {
            held: [token for token in suspects if (held + pieces[token]).partition(closing)[2] not in (b"", *_GAPS)]
            for held in (closing[:length] for length in range(len(closing)))
        }

    def _thinking(self, text: bytes) -> Split:
        thought, closed, rest = text.partition(self.closing)
        if closed:
            return Split(ANSWERING if rest else Stage(Phase.AFTER), thought, b"" if rest in _GAPS else rest)
        start = text.find(self.closing[0], max(len(text) - len(self.closing), 0))
        while start >= 0 and not self.closing.startswith(text[start:]):
            start = text.find(self.closing[0], start + 1)
        start = len(text) if start < 0 else start
        return Split(Stage(Phase.THINKING, text[start:]), text[:start])

    def _text(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.vocabulary.pieces[token] for token in tokens)

    @cached_property
    def _spellings(self) -> dict[bytes, list[int]]:
        markers = [self.opening, self.closing, *self._leads[Phase.AFTER]]
        spelled = self._tokenizer.spell([marker.decode() for marker in markers], "separate_reasoning")
        return dict(zip(markers, spelled, strict=True))

    @cached_property
    def _steps(self) -> dict[bytes, dict[bytes, int]]:
        """For each marker, the token that follows each beginning of its spelling."""
        return {
            marker: {self._text(tokens[:place]): token for place, token in enumerate(tokens)}
            for marker, tokens in self._spellings.items()
        }


class Reasoning(NamedTuple):
    """How one request's outputs are split."""

    markers: Markers
    start: Stage
    budget: int | None = None  # of tokens of thinking

    def answer(self, tokens: Sequence[int], pieces: Sequence[bytes]) -> list[int]:
        """The tokens of an output's answer."""
        stage, place = self.start, 0
        split = Split(stage)
        while place < len(tokens) and stage.phase is not Phase.ANSWER:
            split = self.markers.split(stage, tokens[place], pieces)
            stage, place = split.stage, place + 1
        if stage.phase is not Phase.ANSWER:
            split = self.markers.flush(stage, pieces)
        return [*split.answer_tokens, *tokens[place:]]
