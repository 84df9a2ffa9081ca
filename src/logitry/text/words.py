"""Whole words and phrases, in any case, found in a text that grows by bytes.

A text is a row of *units*: a run of letters, digits and underscores, a run of white space, or any other character,
each with the marks that follow it. In scripts that put no spaces between words, every character is a unit. A phrase is
whole where it begins and ends with a unit, so that is known only once the next character has come.
"""

import codecs
import enum
import functools
import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

# Thai and Lao, Burmese, Khmer, and then Chinese and Japanese on either side of Korean's letters.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_ESCAPE = re.compile(r'\\(?:(u[0-9a-fA-F]{4}|["\\/bfnrt])|(?:u[0-9a-fA-F]{0,3})?\Z)')  # JSON's, or the start of one
_SAME = {ord("\u2019"): "'", **dict.fromkeys(range(0xFE00, 0xFE10))}  # a curly apostrophe, and the variants of a glyph


class Kind(enum.Enum):
    """Of a unit."""

    SPACE = enum.auto()
    WORD = enum.auto()
    OTHER = enum.auto()


class Occurrence(NamedTuple):
    key: str
    start: int  # the position of the piece that holds its first byte


class Scan(NamedTuple):
    """How a text ends."""

    kind: Kind = Kind.SPACE
    open: tuple[Occurrence, ...] = ()  # the beginnings of keys, earliest first
    partial: bytes = b""  # of a character
    partial_start: int = 0
    unescaped: "Scan | None" = None  # the same text with its escapes read, from a double quote to the end of its line

    def undecided_from(self, end: int) -> int:
        """No later match starts before this position, given that of the next piece."""
        if self.unescaped:
            return min(self._replace(unescaped=None).undecided_from(end), self.unescaped.undecided_from(end))
        return self.open[0].start if self.open else self.partial_start if self.partial else end


def key_of(phrase: str) -> str:
    """Equal for phrases that differ only in case, in how their accents are encoded, or in their white space."""
    return " ".join(_fold(phrase).split())


def begins_with_letter(text: str) -> bool:
    """Whether a letter before it would make it part of another word."""
    return _kind(text[0]) is Kind.WORD


def joins(kind: Kind, piece: bytes) -> bool:
    """Whether the piece may lengthen a last unit of this kind. It may, if its first character is incomplete."""
    runs, _, partial = _split.__wrapped__(kind, piece, False)
    return not runs[0][0] if runs else bool(partial)


class Lexicon:
    def __init__(self, keys: Iterable[str], is_json: bool = False, banned: Iterable[str] = ()) -> None:
        """In JSON, an escape is read as the character that it stands for.

        Other text may hold JSON, such as a tool's arguments. So the `banned` keys are also looked for with the escapes
        read, wherever a string may be.
        """
        self._keys, self._is_json, self._banned = frozenset(keys), is_json, frozenset(() if is_json else banned)
        self._sorted = sorted(self._keys)

    def after(self, scan: Scan, piece: bytes, position: int) -> tuple[Scan, list[Occurrence]]:
        """Also returns the matches that the piece shows to be whole."""
        ahead, found = self._after(scan, piece, position, self._is_json)
        if self._banned and (scan.unescaped or b'"' in piece):
            unescaped, more = self._after(scan.unescaped or scan, piece, position, is_json=True)
            found += [match for match in more if match.key in self._banned and match not in found]
            if piece.rfind(b'"') >= piece.rfind(b"\n"):
                ahead = ahead._replace(unescaped=unescaped)
        return ahead, found

    def at_end(self, scan: Scan) -> list[Occurrence]:
        """Those that are whole if the text ends here."""
        found = [match for match in scan.open if match.key in self._keys]
        more = scan.unescaped.open if scan.unescaped else ()
        return found + [match for match in more if match.key in self._banned and match not in found]

    def find(self, text: bytes) -> set[str]:
        runs = (text[start : start + 8] for start in range(0, len(text), 8))  # so that the cache's entries stay small
        scan, found = Scan(), set()
        for run in runs:
            scan, matches = self.after(scan, run, 0)
            found.update(matches)
        return {key for key, _ in (*found, *self.at_end(scan))}

    def is_in(self, text: str) -> bool:
        """Quick for few keys, of which most texts have none."""
        return any(map(key_of(text).__contains__, self._keys)) and bool(self.find(text.encode()))

    def _after(self, scan: Scan, piece: bytes, position: int, is_json: bool) -> tuple[Scan, list[Occurrence]]:
        runs, kind, partial = _split(scan.kind, scan.partial + piece, is_json)
        begun, start, found = list(scan.open), scan.partial_start if scan.partial else position, []
        for is_new, text in runs:
            if is_new:
                found += [match for match in begun if match.key in self._keys]
                begun.append(Occurrence("", start))
            begun, start = [Occurrence(key + text, at) for key, at in begun if self._begins(key + text)], position
        return Scan(kind, tuple(begun), partial, start), found

    def _begins(self, text: str) -> bool:
        place = bisect_left(self._sorted, text)
        return place < len(self._sorted) and self._sorted[place].startswith(text)


def _fold(text: str) -> str:
    """Unicode's canonical caseless form."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold()).translate(_SAME)


def _kind(character: str) -> Kind:
    if character.isalnum() or unicodedata.category(character) == "Pc":
        return Kind.OTHER if _UNSPACED.match(character) else Kind.WORD
    return Kind.SPACE if character.isspace() else Kind.OTHER


@functools.lru_cache(1 << 16)
def _split(last: Kind, data: bytes, is_json: bool) -> tuple[tuple[tuple[bool, str], ...], Kind, bytes]:
    """Each unit's part of the folded text and whether it begins here, the last one's kind, and the bytes left over."""
    text, used = codecs.utf_8_decode(data, "replace", False)
    if is_json:
        *_, last_escape = None, *_ESCAPE.finditer(text)
        if last_escape and not last_escape[1]:
            text, used = text[: last_escape.start()], used - len(last_escape[0])
        text = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
    runs: list[tuple[bool, str]] = []
    for character in _fold(text):
        kind = _kind(character)
        is_mark = unicodedata.category(character)[0] == "M" and last is not Kind.SPACE
        if is_mark or kind is last is Kind.WORD:
            is_new, before = runs.pop() if runs else (False, "")
            runs.append((is_new, before + character))
        elif not kind is last is Kind.SPACE:
            runs.append((True, " " if kind is Kind.SPACE else character))
        last = last if is_mark else kind
    return tuple(runs), last, data[used:]
