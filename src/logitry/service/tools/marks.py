"""Looking for fixed texts in a text that is still growing."""

import re
from bisect import bisect_right
from collections.abc import Iterable


class Marks:
    """No mark may begin another."""

    def __init__(self, marks: Iterable[str]) -> None:
        self._sorted = sorted(set(marks))
        self._longest = max(map(len, self._sorted))
        self._initial = re.compile("|".join({re.escape(mark[0]) for mark in self._sorted}))

    def find(self, text: str, start: int, last: bool) -> tuple[int, str]:
        """The first mark and its place. With none: "", and the place from which the text may yet become one."""
        marks = self._sorted
        for initial in self._initial.finditer(text, start):
            window = text[initial.start() : initial.start() + self._longest]
            after = bisect_right(marks, window)
            if after and window.startswith(marks[after - 1]):
                return initial.start(), marks[after - 1]
            if not last and after < len(marks) and marks[after].startswith(window):
                return initial.start(), ""
        return len(text), ""
