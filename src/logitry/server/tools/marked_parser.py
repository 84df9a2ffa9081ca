"""Finding the calls that stand between markers. Each is passed on whole, once it has been read."""

import json
import re
from collections.abc import Mapping

from logitry.server.events import Event, merged, new_call
from logitry.server.json_fields import Json
from logitry.server.tools.formats import CallFormat


class MarkedParser:
    def __init__(self, form: CallFormat, functions: Mapping[str, Json], several: bool) -> None:
        self._form, self._functions, self._several = form, functions, several
        self._marks = (form.opening, *form.other_openings, *form.noise)
        self._any_mark = re.compile("|".join(map(re.escape, self._marks)))
        self._longest_mark = max(map(len, self._marks))
        self._held = ""
        self._opening = ""  # of the call that is being read, with the whitespace before it
        self._searched = 0  # how much of what is held has no closing that ends the call
        self._after_call = False
        self.has_called = False

    def feed(self, text: str, last: bool) -> list[Event]:
        self._held += text
        events: list[Event] = []
        while (self._inside if self._opening else self._outside)(events, last):
            pass
        return merged(events)

    def _outside(self, events: list[Event], last: bool) -> bool:
        """Whether it got past a mark."""
        held = self._held = self._held.lstrip() if self._after_call else self._held
        mark = self._any_mark.search(held)
        end = mark.start() if mark else len(held) if last else self._start_of_partial_mark()
        is_noise = mark is not None and mark[0] in self._form.noise
        text = held[:end] if is_noise or (last and not mark) else held[:end].rstrip()
        events.append(Event("text", text))
        self._after_call &= not text
        if mark and not is_noise:
            self._opening, self._searched = held[len(text) : mark.end()], 0
        self._held = held[mark.end() if mark else len(text) :]
        return bool(mark)

    def _start_of_partial_mark(self) -> int:
        held = self._held
        starts = range(max(len(held) - self._longest_mark, 0), len(held) + 1)
        return next(start for start in starts if any(mark.startswith(held[start:]) for mark in self._marks))

    def _inside(self, events: list[Event], last: bool) -> bool:
        """Whether it got out of the call. A closing may stand inside a string, so each is tried in turn."""
        held, closing = self._held, self._form.closing
        while closing and (end := held.find(closing, self._searched)) >= 0:
            self._searched = end + 1
            if self._take_calls(events, end):
                return True
        self._searched = max(self._searched, len(held) - len(closing))
        if last and not self._take_calls(events, len(held)):
            events.append(Event("text", self._opening))
            self._opening, self._after_call = "", False
        return last

    def _take_calls(self, events: list[Event], end: int) -> bool:
        assert self._form.read is not None
        try:
            calls = list(self._form.read(self._held[:end], self._functions))
            if not all(isinstance(name, str) and name in self._functions and type(a) is dict for name, a in calls):
                return False
            found = [new_call(name, json.dumps(given, ensure_ascii=False, allow_nan=False)) for name, given in calls]
        except (ValueError, RecursionError):
            return False
        if found:
            events += found if self._several else found[: not self.has_called]
            self._held, self._opening = self._held[end + len(self._form.closing) :], ""
            self.has_called = self._after_call = True
        return bool(found)
