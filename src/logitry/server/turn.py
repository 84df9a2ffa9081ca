"""The model's turn, read as it arrives."""

from logitry.contract.outputs import Delta
from logitry.server.events import Event, merged
from logitry.server.tools.calling import Parser


class Turn:
    """Reads one output's deltas as events."""

    def __init__(self, parser: Parser | None) -> None:
        self._parser = parser

    @property
    def has_called(self) -> bool:
        """Whether the turn holds calls, with none cut short."""
        return self._parser is not None and self._parser.has_called

    def read(self, delta: Delta) -> list[Event]:
        last = delta.finish_reason is not None
        answer = [Event("text", delta.text)] if self._parser is None else self._parser.feed(delta.text, last)
        return merged([Event("thought", delta.reasoning), *answer])
