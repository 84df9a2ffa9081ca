"""Finding calls that are passed on whole, since one that turns out to be wrong must still become text.

Text is passed on up to the first place where a call may start. The rest is read when the turn ends, as only what
follows a tag tells whether it ended a value or stood inside one.
"""

import json
import re
from typing import NamedTuple, Self

from logitry.service.tools.events import Event, merged, new_call
from logitry.service.tools.formats import MARKER, CallFormat
from logitry.service.tools.literals import Scanner
from logitry.service.tools.marks import Marks
from logitry.service.tools.readers import NAME, Functions


class _Stretch(NamedTuple):
    text: str
    calls: tuple[Event, ...] = ()  # that it spells


class MarkedParser:
    def __init__(self, form: CallFormat, functions: Functions, several: bool, is_constrained: bool = False) -> None:
        """Under a grammar no slip is mended: what looks like one has evaded the tools' schemas, or is a value."""
        self._form, self._functions, self._several, self.is_constrained = form, functions, several, is_constrained
        self._openings, self.closing = tuple(filter(None, (form.opening, *form.other_openings))), form.closing
        starts = () if is_constrained else form.bare_starts
        bare = [start.replace("NAME", name) for start in starts for name in functions]
        self._marks = Marks([*self._openings, *form.noise, *(bare if form.opening else "{")])
        self._before = ""  # the last character that was read, if any but whitespace has been
        self._blank: list[str] = []  # whitespace, which is dropped if a call follows
        self._unread: list[str] = []
        self._is_waiting = self._after_call = self.has_called = False

    def fresh(self) -> Self:
        return type(self)(self._form, self._functions, self._several, self.is_constrained)

    def feed(self, text: str, last: bool, is_cut: bool = False) -> list[Event]:
        """`is_cut`: the model did not end the text itself, so nothing is known to be whole for standing at its end."""
        self._unread.append(text)
        return [] if self._is_waiting and not last else self._events(self._read(last, is_cut), last)

    def end_of_thinking(self, may_call: bool) -> list[Event]:
        """In place of the last `feed`. Only the calls that nothing follows count."""
        stretches = self._read(last=True, is_cut=False)
        kept = len(stretches)
        while may_call and kept and (stretches[kept - 1].calls or not stretches[kept - 1].text.strip()):
            kept -= 1
        return self._events([*(_Stretch(each.text) for each in stretches[:kept]), *stretches[kept:]], last=True)

    def _read(self, last: bool, is_cut: bool) -> list[_Stretch]:
        text, place, stretches = self._before + "".join(self._unread), len(self._before), []
        ends = [*map(re.escape, filter(None, (self.closing, *self._openings))), "(?!)" if is_cut else r"\Z"]
        scanner = Scanner(text, ending="|".join(ends), is_exact=self.is_constrained)
        first = -1 if self._before else len(text) - len(text.lstrip())
        while True:
            start, mark = self._marks.find(text, place, last)
            stretches.append(_Stretch(text[place:start]))
            place = start + len(mark)
            if not mark:
                break
            if mark in self._form.noise:
                continue
            if not self._may_start(text, start, mark, start == first):
                stretches.append(_Stretch(mark))
            elif last:
                scanner.place = place if mark in self._openings else start
                calls = self._calls(scanner, mark)
                place = max(place, scanner.place)
                stretches.append(_Stretch(text[start:place], calls))
            else:
                self._is_waiting = True
                break
        self._before, self._unread = "" if start <= first else text[start - 1], [text[start:]]
        return stretches

    def _may_start(self, text: str, start: int, mark: str, is_first: bool) -> bool:
        """A call with no marker at all must begin the text, and a bare name must not be the end of a longer one."""
        if is_first or (self._form.opening and mark in self._openings):
            return True
        is_marked = self.closing or (self._form.opening and MARKER.search(mark))
        return bool(is_marked) and not re.fullmatch(NAME, text[start - 1 : start + 1])

    def _calls(self, scanner: Scanner, mark: str) -> tuple[Event, ...]:
        try:
            calls = list(self._form.read(scanner, self._functions))
            scanner.finds(rf"\}}(?=\s*+(?:{scanner.ending}))")  # one brace too many
            if not (self.closing and scanner.finds(re.escape(self.closing))):
                lacks_both_tags = self.closing and mark not in self._openings and not MARKER.search(mark)
                if lacks_both_tags or scanner.sees(r"""[,"')\]}]"""):  # or the arguments go on after their end
                    return ()
            if not all(isinstance(name, str) and name in self._functions and type(a) is dict for name, a in calls):
                return ()
            return tuple(new_call(name, json.dumps(a, ensure_ascii=False, allow_nan=False)) for name, a in calls)
        except (ValueError, RecursionError):
            return ()

    def _events(self, stretches: list[_Stretch], last: bool) -> list[Event]:
        events: list[Event] = []
        for text, calls in stretches:
            if calls:
                events += calls if self._several else calls[: not self.has_called]
                self._blank, self._after_call, self.has_called = [], True, True
            elif shown := text.rstrip():
                events.append(Event("text", shown.lstrip() if self._after_call else "".join(self._blank) + shown))
                self._blank, self._after_call = [text[len(shown) :]], False
            else:
                self._blank.append(text)
        if last and not self._after_call:
            events.append(Event("text", "".join(self._blank)))
        return merged(events)
