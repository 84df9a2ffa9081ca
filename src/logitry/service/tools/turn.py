"""The model's turn, read as it arrives."""

from typing import NamedTuple, Self

from logitry.contract.outputs import Delta
from logitry.service.tools.calling import Parser
from logitry.service.tools.events import Event, merged
from logitry.service.tools.marked_parser import MarkedParser
from logitry.service.tools.marks import Marks
from logitry.text.chat.reasoning import Markers


class Thinking(NamedTuple):
    """How the outputs of one request think."""

    markers: Markers
    is_open: bool  # whether the prompt has opened the thinking
    is_apart: bool  # whether it comes as `reasoning`, and not in the text

    @classmethod
    def after(cls, prompt: str, markers: Markers, is_apart: bool) -> Self:
        return cls(markers, prompt.rstrip().endswith(markers.opening.decode().rstrip()), is_apart)


class Turn:
    """Reads one output's deltas as events."""

    def __init__(self, parser: Parser | None, thinking: Thinking | None = None) -> None:
        self._parser = parser
        self._closing = parser.closing if isinstance(parser, MarkedParser) else None
        # A grammar ends the turn with its calls, so closed thinking in the text has none. Nor does it check any that
        # stand in thinking that is kept apart.
        self._thoughts: _Thoughts | None = None
        if thinking and isinstance(parser, MarkedParser) and not parser.is_constrained:
            self._thoughts = _Thoughts(parser.fresh(), thinking)

    @property
    def has_called(self) -> bool:
        """Whether the turn holds calls, with none cut short."""
        return any(each.has_called for each in (self._parser, self._thoughts and self._thoughts.parser) if each)

    def read(self, delta: Delta) -> list[Event]:
        last = delta.finish_reason is not None
        is_at_stop_string = isinstance(delta.stop_reason, str) and delta.stop_reason != self._closing
        is_cut = delta.finish_reason != "stop" or is_at_stop_string
        events, text = [Event("thought", delta.reasoning)], delta.text
        if self._thoughts and not self._thoughts.are_over:
            events, text = self._thoughts.read(delta, last, is_cut)
        answer = [Event("text", text)] if self._parser is None else self._parser.feed(text, last, is_cut)
        return merged([*events, *answer])


class _Thoughts:
    """A call in the thinking is no call, unless the model ends its turn with it and never closes the thinking."""

    def __init__(self, parser: MarkedParser, thinking: Thinking) -> None:
        self.parser, self._thinking = parser, thinking
        self._opening, self._closing = thinking.markers.opening.decode(), thinking.markers.closing.decode()
        self._is_open = thinking.is_open
        self._tokens: list[int] = []
        self._held = ""  # of the text: what may begin a marker
        self.are_over = False

    def read(self, delta: Delta, last: bool, is_cut: bool) -> tuple[list[Event], str]:
        """The events of the thinking, and the text that follows it."""
        if self._thinking.is_apart:
            self._tokens += delta.token_ids
            is_closed = bool(delta.text) or (last and self._tokens_close())
            events = self._events(delta.reasoning, is_closed, last, is_cut)
            return [each._replace(kind="thought") if each.kind == "text" else each for each in events], delta.text
        text, self._held = self._held + delta.text, ""
        if not self._is_open:
            begun = text.removeprefix("\n")
            self._is_open = begun.startswith(self._opening)
            if not self._is_open:
                self.are_over = last or not self._opening.startswith(begun)
                self._held = text
                return [], text if self.are_over else ""
        end, closing = Marks([self._closing]).find(text, 0, last)
        self._held = text[end + len(closing) :]
        events = self._events(text[:end], bool(closing), last, is_cut)
        return [*events, Event("text", closing)], self._held if closing else ""

    def _events(self, thought: str, is_closed: bool, last: bool, is_cut: bool) -> list[Event]:
        self.are_over = is_closed or last
        events = self.parser.feed(thought, last=False)
        return events + self.parser.end_of_thinking(may_call=not (is_closed or is_cut)) if self.are_over else events

    def _tokens_close(self) -> bool:
        """Where no answer follows, nothing else shows that the thinking was closed."""
        markers = self._thinking.markers
        return markers.closing in b"".join(markers.vocabulary.pieces[token] for token in self._tokens)
