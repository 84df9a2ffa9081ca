"""Finding the calls that a grammar holds to JSON. Their arguments cannot go wrong, so they are passed on as they come.

A call has a name and arguments, in <tool_call> tags or else at the start of the text. The parser
reads one character at a time, so its result does not depend on where the text was split.
"""

import re
from collections.abc import Collection

from logitry.service.tools.events import Event, merged, new_call

_OPENING_TAG, _CLOSING_TAG = "<tool_call>", "</tool_call>"
_HEAD = re.compile(r'\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*\{')
_MOST_HELD = 256  # characters that wait to learn whether a call follows them


class JsonParser:
    def __init__(self, names: Collection[str], tagged: bool, several: bool) -> None:
        self._names = names
        self._tagged = tagged
        self._several = several
        self._openers: tuple[str, ...] = (_OPENING_TAG,) if tagged else ("",)
        self._held = ""  # what may turn out to lead into a call, or out of one
        self._after_call = False
        self._object: _Object | None = None
        self._has_announced = False
        self._events: list[Event] = []

    @property
    def has_called(self) -> bool:
        """Whether the text so far holds calls, with none cut short."""
        return self._has_announced and not (self._object and self._object.announced)

    def feed(self, text: str, last: bool, is_cut: bool = False) -> list[Event]:
        for character in text:
            if self._object:
                self._inside(self._object, character)
            else:
                self._outside(character)
        if last and self._object and not self._object.announced:
            self._release(self._held + "".join(self._object.characters))
        elif last and not self._after_call:
            self._release(self._held)
        events, self._events = self._events, []
        return merged(events)

    def _outside(self, character: str) -> None:
        if character == "{" and self._held.strip() in self._openers:
            self._object = _Object()
            self._object.add(character)
            return
        self._held += character
        if self._after_call and self._held.strip() == _CLOSING_TAG:
            self._held = ""
        while self._held and not self._may_be_markup():
            self._release(self._held[0])
            self._held = self._held[1:]

    def _may_be_markup(self) -> bool:
        markup = [*self._openers, _CLOSING_TAG] if self._after_call else self._openers
        started = self._held.lstrip()
        return len(self._held) <= _MOST_HELD and any(
            mark.startswith(started) or mark == started.rstrip() for mark in markup
        )

    def _release(self, text: str) -> None:
        self._events.append(Event("text", text))
        self._after_call = False
        if not self._tagged:
            self._openers = ()

    def _inside(self, found: "_Object", character: str) -> None:
        before = found.depth
        found.add(character)
        if before == 1 and found.depth == 2 and not found.has_nested:
            found.has_nested = True
            head = _HEAD.fullmatch("".join(found.characters))
            if head and head[1] in self._names:
                self._announce(head[1])
                found.announced = found.in_arguments = True
        if found.in_arguments:
            self._events.append(Event("call", character))
            found.in_arguments = found.depth > 1
        if found.depth == 0:
            self._object = None
            if not found.announced:
                self._release(self._held + "".join(found.characters))
                self._held = ""

    def _announce(self, name: str) -> None:
        self._events.append(new_call(name))
        self._has_announced = True
        self._held, self._after_call = "", True
        if not self._several:
            self._openers = ()


class _Object:
    """A JSON object that is being read, only far enough to know where it and its members end."""

    def __init__(self) -> None:
        self.characters: list[str] = []
        self.depth = 0
        self.has_nested = self.announced = self.in_arguments = False
        self._in_string = self._escaped = False

    def add(self, character: str) -> None:
        self.characters.append(character)
        if self._escaped:
            self._escaped = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._escaped = character == "\\"
        else:
            self.depth += (character in "{[") - (character in "}]")
