"""Values as models write them: in JSON, as Python's literals, or with Gemma's quotes and bare keys."""

import json
import re
from typing import Any

GEMMA_QUOTE = '<|"|>'

_GEMMA_QUOTE = re.escape(GEMMA_QUOTE)
_GEMMA_OPENING = re.compile(rf"[:,\[{{]\s*+{_GEMMA_QUOTE}")
_ESCAPE = re.compile(r"\\(U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_CONTROLS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))
_ESCAPED = {character: character for character in "\"'\\/"} | _CONTROLS
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


class Scanner:
    """Each step skips the whitespace before it, and raises ValueError where the text does not fit.

    A step that fails after a long search moves `place` past what it searched, so that no text is searched twice.
    """

    def __init__(self, text: str, place: int = 0, ending: str = r"\Z", is_exact: bool = False) -> None:
        """Where the pattern `ending` stands, the model is done with a call. `is_exact`: a grammar allowed no slip."""
        self.text, self.place, self.ending, self.is_exact = text, place, ending, is_exact

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.place)

    def finds(self, pattern: str) -> re.Match[str] | None:
        if match := self.sees(pattern):
            self.place = match.end()
        return match

    def take(self, pattern: str) -> str:
        """The pattern's group, if it has one."""
        if not (match := self.finds(pattern)):
            raise ValueError(f"expected {pattern} at character {self.place}")
        return match[match.lastindex or 0]

    def up_to(self, end: str) -> str:
        """The text before the pattern, with its whitespace."""
        start, match = self.place, re.compile(end).search(self.text, self.place)
        self.place = match.end() if match else len(self.text)
        if not match:
            raise ValueError(f"expected {end} after character {start}")
        return self.text[start : match.start()]

    def goes_on(self, bracket: str) -> bool:
        """After an item: whether another follows. The brackets that are open where the call ends count as closed."""
        if self.finds(rf",?\s*+{bracket}") or self.sees(rf"(?:\]\s*+)?(?:{self.ending})"):
            return False
        return bool(self.take(","))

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
            items = [] if self.finds(r"\]") else [self.value()]
            while items and self.goes_on(r"\]"):
                items.append(self.value())
            return items
        word = self.take(r"([\w.+-]+)")
        return _CONSTANTS[word] if word in _CONSTANTS else json.loads(word)

    def members(self, after_key: str, bracket: str) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while self.goes_on(bracket) if members else not self.finds(bracket):
            if (key := self._string()) is None:
                key = self.take(rf"""([^{after_key}\n"',(){{}}\[\]<]+)""").rstrip()
            self.take(after_key)
            value = self.value()
            if members.setdefault(key, value) != value:
                raise ValueError(f"{key} has two values")
        return members

    def _string(self) -> str | None:
        if self.finds(_GEMMA_QUOTE):
            text = self.up_to(rf"{_GEMMA_QUOTE}(?=\s*+(?:[,:}}\]]|{self.ending}))")
            if _GEMMA_OPENING.search(text):
                raise ValueError("a string runs into the next")
            return text
        if match := self.finds(r""""((?:[^"\\]|\\.)*+)|'((?:[^'\\]|\\.)*+)"""):
            self.take("[\"']")
            return _unescaped(match[match.lastindex or 0])
        return None


def _unescaped(text: str) -> str:
    """An unknown escape, as in a regex, stays. Beside it, as in C:\\new\\dir, a known one may be none."""
    letters = {escape for escape in _ESCAPE.findall(text) if len(escape) == 1}
    if letters - _ESCAPED.keys() and letters & _CONTROLS.keys():
        raise ValueError("it cannot be told which backslashes are escapes")
    text = _ESCAPE.sub(lambda e: chr(int(e[1][1:], 16)) if len(e[1]) > 1 else _ESCAPED.get(e[1], e[0]), text)
    # JSON writes some characters as two escapes, which UTF-16 joins.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
