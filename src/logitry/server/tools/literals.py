"""Values as models write them: in JSON, as Python's literals, or with Gemma's quotes and bare keys."""

import json
import re
from typing import Any

GEMMA_QUOTE = '<|"|>'

_STRING = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_GEMMA_STRING = f"{re.escape(GEMMA_QUOTE)}(.*?){re.escape(GEMMA_QUOTE)}"
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


class Scanner:
    """Each step skips the whitespace before it, and raises ValueError where the text does not fit."""

    def __init__(self, text: str) -> None:
        self._text, self._place = text, 0

    def finds(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self._text, self._place):
            self._place = match.end()
        return match

    def take(self, pattern: str) -> str:
        """The pattern's group, if it has one."""
        if not (match := self.finds(pattern)):
            raise ValueError(f"expected {pattern} at character {self._place}")
        return match[match.lastindex or 0]

    def is_done(self) -> bool:
        return bool(self.finds(r"\Z"))

    def whole_value(self) -> Any:
        value = self.value()
        self.take(r"\Z")
        return value

    def value(self) -> Any:
        if (text := self._string()) is not None:
            return text
        if self.finds(r"\{"):
            return self.members(":", r"\}")
        if self.finds(r"\["):
            items = []
            while not self.finds(r"\]"):
                items.append(self.value())
                self.take(r",|(?=\])")
            return items
        word = self.take(r"([\w.+-]+)")
        return _CONSTANTS[word] if word in _CONSTANTS else json.loads(word)

    def members(self, after_key: str, end: str) -> dict[str, Any]:
        members = {}
        while not self.finds(end):
            key = self.key(after_key)
            self.take(after_key)
            members[key] = self.value()
            self.take(f",|(?={end})")
        return members

    def key(self, before: str) -> str:
        quoted = self._string()
        return self.take(rf"([^{before}\n]+)").rstrip() if quoted is None else quoted

    def _string(self) -> str | None:
        if match := self.finds(_GEMMA_STRING):
            return match[1]
        if match := self.finds(_STRING):
            # JSON writes some characters as two escapes, which UTF-16 joins.
            return _ESCAPE.sub(_unescaped, match[1][1:-1]).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return None


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[0])
