"""A schema's patterns, which come in the dialects of JavaScript, Rust and PCRE, put into Python's."""

import re

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.schema.shapes import unenforceable
from logitry.resources.tenant_cache import tenant_cache

_ESCAPE = r"\\[pP](?:\{[^}]*\}|\w) | \\[xuU]\{[0-9a-fA-F]+\} | \\x\w\w | \\u\w{4} | \\U\w{8} | \\[0-9]+ | \\."
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"
_IN_CLASS = re.compile(rf"{_ESCAPE} | {_POSIX_CLASS} | .", re.VERBOSE | re.DOTALL)
_TOKEN = re.compile(
    rf"""  (?P<escape> {_ESCAPE} )
         | (?P<set> \[ \^?+ \]?+ (?: {_POSIX_CLASS} | \\. | [^]] )*+ \] )
         | (?P<repeat> [*+?] | \{{ \d+ (?:,\d*)? \}} | \{{ ,\d+ \}} ) \??
         | (?P<flags> \(\? [a-zA-Z-]+ \) )
         | (?P<named> \(\?P?< \w+ > )
         | (?P<group> \( (?: \? (?: [a-zA-Z-]*: | <?[=!] ) )? )
         | .""",
    re.VERBOSE | re.DOTALL,
)
_SHORTHAND = re.compile(rf"\\[dDsSwWpP]|{_POSIX_CLASS}")


@tenant_cache(1024)
def in_python_syntax(pattern: str) -> str:
    try:
        translated = _translated(pattern)
        re.compile(translated)
    except (re.error, OverflowError, ValueError) as error:
        raise unenforceable(f"pattern {pattern[:100]!r} is invalid: {getattr(error, 'msg', error)}") from None
    return translated


def _translated(pattern: str) -> str:
    groups: list[list[str]] = [[""]]  # each that is open: how it began, and its parts so far
    for token in _TOKEN.finditer(pattern):
        parts, text = groups[-1], token[0]
        if token["repeat"] and len(parts) > 1 and parts[-1] != "|":  # Python cannot repeat an anchor or a repeat
            parts[-1] = f"(?:{parts[-1]}){token['repeat']}"
        elif token["named"] or token["group"]:
            groups.append([token["group"] or "("])
        elif text == ")" and len(groups) > 1:
            groups.pop()
            groups[-1].append(_flags_scoped(parts) + ")")
        elif token["set"]:
            parts.append(_set(text))
        elif text.startswith((r"\p", r"\P")):
            parts.append(_set(f"[{text}]"))
        else:
            parts.append(_escape(text))
    return "".join(map(_flags_scoped, groups))


def _flags_scoped(parts: list[str]) -> str:
    """Python takes (?i) only at the very start. Elsewhere it holds to the end of its group."""
    written: list[str] = []
    flags: list[str] = []
    for part in parts:
        if re.fullmatch(r"\(\?[a-zA-Z-]+\)", part):
            flags.append(part := part[:-1] + ":")
        written.append(")" * len(flags) + "|" + "".join(flags) if part == "|" else part)
    return "".join(written) + ")" * len(flags)


def _set(text: str) -> str:
    opening = "[^" if text.startswith("[^") else "["
    items = _IN_CLASS.findall(text[len(opening) : -1])
    written = []
    for before, item, after in zip(["", *items], items, [*items[1:], ""], strict=False):
        if item in "[&|~" or (item == "-" and (_SHORTHAND.match(before) or _SHORTHAND.match(after))):
            written.append("\\" + item)
        elif item.startswith((r"\p", r"\P", "[:")):
            written += (rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in characters.ranges(_named_set(item)))
        else:
            written.append(_escape(item))
    return f"{opening}{''.join(written)}]"


def _escape(text: str) -> str:
    if re.match(r"\\[xuU]\{", text):
        return rf"\U{int(text[3:-1], 16):08x}"
    return r"\Z" if text == r"\z" else text


@tenant_cache(64)
def _named_set(name: str) -> Characters:
    """A Unicode property or a POSIX class, from the tables of the tokenizer's regex engine."""
    from tokenizers import Regex
    from tokenizers.pre_tokenizers import Split

    is_posix, negated = name[0] == "[", name.startswith((r"\P", "[:^"))
    plain = name.replace("^", "") if is_posix else rf"\p{{{re.split('[=:]', name[2:].strip('{}'))[-1]}}}"
    try:
        runs = Split(Regex(f"[^{plain}]+"), "removed")
    except Exception:  # the library has no narrower class
        raise ValueError(f"{name[:50]} is not a known class of characters") from None
    bounds: list[Characters] = []
    for first, end in [(0, 128)] if is_posix else [(0, 0xD800), (0xE000, 0x40000), (0xE0000, 0xE1000)]:
        found = runs.pre_tokenize_str("".join(map(chr, range(first, end))))
        bounds += ((first + start, first + stop) for _, (start, stop) in found)
    return characters.complement(characters.union(bounds)) if negated else characters.union(bounds)
