"""Terminals for JSON strings. Each character has one spelling, that of json.dumps, so `&` and `~` keep their sense."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from logitry.constraints.regexes import characters, regex
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.regexes.patterns import written_set
from logitry.constraints.schema.lark import LONGEST, LarkBuilder, has_text, literal
from logitry.constraints.schema.shapes import String, spelling, unenforceable
from logitry.contract.errors import InvalidRequest
from logitry.resources.tenant_cache import tenant_cache

_ESCAPED = {point: json.dumps(chr(point))[2:-1] for point in [*range(32), ord('"'), ord("\\")]}
_UNESCAPED = characters.complement(characters.union((point, point + 1) for point in _ESCAPED))
_SHORTEST_CUT = 128
_LONG, _LONGEST_GAP = 512, 8
_GAP = re.compile(r"(\(\?:(?: |\\[sW])\))([*+])")  # as in_python_syntax writes it
_COUNTED_GAP = re.compile(_GAP.pattern + r".*\)\{")
_NEGATIVE_LOOK = re.compile(r"\(\?<?!")
_INITIAL = re.compile(r"\^[a-zA-Z0-9]")
_ASCII = (0, 128)
_LARGE_CLASS = 100  # bounds of ranges
# Where large classes meet, the lexer would need a state for each way in which their bytes overlap.
_MAIN_SCRIPTS = (
    *(0x0000, 0x0250, 0x03AC, 0x03CF, 0x0400, 0x0460, 0x05D0, 0x05EB, 0x0620, 0x064B),  # to Arabic
    *(0x3041, 0x3097, 0x30A1, 0x30FB, 0x4E00, 0xA000, 0xAC00, 0xD7A4),  # kana, Han and Hangul
)


class TooCostly(Exception):
    """llguidance would hit a limit on the way."""


def terminal(shape: String, grammar: LarkBuilder, raw: bool = False) -> str | None:
    """None if no string has this shape. A `raw` one has no quotes and no escapes."""
    patterns = [(_with_short_gaps(each, shape.most), False) for each in sorted(shape.matching)]
    patterns += [(each, True) for each in sorted(shape.avoiding)]
    is_plain = not patterns or (
        len(patterns) == len(shape.matching) == 1 and not shape.excluded and _INITIAL.fullmatch(patterns[0][0])
    )
    for alphabet, most in _ever_narrower(shape, patterns):
        searches = [_searched(*each, alphabet, raw) for each in patterns]
        lines = tuple(line for search in searches for line in search.lines)
        sized = f"{_character(characters.ALL, raw)}{{{min(shape.least, LONGEST)},{'' if most is None else most}}}"
        parts = [search.expression for search in searches] + [f"/{sized}/"] * bool(shape.least or most is not None)
        text = f'"\\"" ({" & ".join(parts)}) "\\""' if patterns else f'/"{sized}"/'
        if raw:
            text = " & ".join(parts) or f"/{sized}/"
        if shape.excluded:
            excluded = " | ".join(literal(each if raw else spelling(each)) for each in sorted(shape.excluded))
            text = f"({text}) & ~({excluded})"
        found = bool(is_plain and most != 0) or has_text(text, lines)
        if found is not None:
            grammar.add_lines(lines)
            return text if found else None
    raise TooCostly


def _with_short_gaps(pattern: str, most: int | None) -> str:
    """In a count of words, llguidance would follow each run of spaces to the greatest length, at every step."""
    if most is None or most <= _LONG or not _COUNTED_GAP.search(pattern) or _NEGATIVE_LOOK.search(pattern):
        return pattern
    return _GAP.sub(lambda gap: f"{gap[1]}{{{int(gap[2] == '+')},{_LONGEST_GAP}}}", pattern)


def _ever_narrower(shape: String, patterns: list[tuple[str, bool]]) -> Iterator[tuple[Characters, int | None]]:
    """Alphabets and greatest lengths, to try until llguidance can afford one."""
    most = None if shape.most is None or shape.most > LONGEST else shape.most
    is_large = any(_searched(*each, characters.ALL).is_large for each in patterns)
    if not (is_large and (shape.avoiding or len(patterns) > 1)):
        yield characters.ALL, most
    alphabet = _MAIN_SCRIPTS if is_large else characters.ALL
    yield alphabet, most
    # Proving that a pattern can end in time takes work in proportion to the length that is left.
    shorter = most
    while shorter is not None and (shorter := shorter // 2) >= max(shape.least, _SHORTEST_CUT):
        yield alphabet, shorter
    yield _ASCII, most


class _Search(NamedTuple):
    expression: str
    lines: tuple[str, ...]  # the terminals that it uses
    is_large: bool  # whether it has a class such as all of Unicode's letters


@tenant_cache(256)
def _searched(pattern: str, negated: bool, alphabet: Characters, raw: bool = False) -> _Search:
    lines: dict[str, None] = {}
    sizes = [0]

    def spell(members: Characters) -> str:
        sizes.append(len(members))
        return _character(characters.common([members, alphabet]), raw)

    def define(right_side: str) -> str:
        name = f"H{hashlib.sha256(right_side.encode()).hexdigest()[:16].upper()}"
        lines[f"{name}: {right_side}"] = None
        return name

    try:
        expression = regex.searched(pattern, spell, negated, define)
    except InvalidRequest as error:
        raise unenforceable(str(error).replace("guided_regex", "a pattern")) from None
    return _Search(f"({expression})", tuple(lines), max(sizes) > _LARGE_CLASS)


@tenant_cache(1024)
def _character(members: Characters, raw: bool = False) -> str:
    if raw:
        return written_set(members)
    escapes = [text.replace("\\", r"\\") for point, text in _ESCAPED.items() if characters.holds(members, point)]
    plain = written_set(characters.common([members, _UNESCAPED]))
    if len(escapes) == len(_ESCAPED):
        escapes = [r'["\\bfnrt]|u00(?:0[0-7bef]|1[0-9a-f])']
    return rf"(?:{plain}|\\(?:{'|'.join(escapes)}))" if escapes else plain
