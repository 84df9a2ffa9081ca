"""Where a grammar must do without forcing, since llguidance works out a forced stretch whole, on the engine's thread.

A long stretch is found when it is met. An endless one, as in `/b+/ "b"` under the greedy lexer, must be foreseen: no
limit stops a loop inside one terminal. A loop can force its bytes only if its body leaves no choice. So a grammar is
safe if the body of each such loop is *varied*: it has two texts that differ at some place. What is not understood here
counts as unsafe.
"""

import json
import re

from llguidance import LLMatcher

from logitry.constraints.regexes import characters, regex
from logitry.constraints.regexes.patterns import Either, Look, Part, Pattern, Repeat, Step, walk

NO_FORCING = '\n%llguidance {"no_forcing": true}'
_LONGEST_STRETCH = 40_000  # bytes. A longer one can wear out a lexer at every step

_STRING = r'" (?: \\. | [^"\\\n] )* "'
_TOKEN = re.compile(
    rf"""  (?P<skipped> [ \t\r]+ | (?://|\#) .* | \n (?= \s* \| ) | -> [ \t]* [\w-]+ )
        | (?P<end> \n )
        | (?P<head> [?!]? (?P<defined> [\w-]+ ) (?P<attributes> \[ (?: [\w ,=.] | {_STRING} )* \] )? [ \t]* : )
        | (?P<imported> %import (?! .* \b (?:CR|LF) \b ) [\w .,()>-]+ )  # all the other common terminals are varied
        | (?P<ignore> %ignore \b )
        | (?P<range> (?P<low> {_STRING} ) [ ]* \.\. [ ]* (?P<high> {_STRING} ) )
        | (?P<string> (?P<quoted> {_STRING} ) i? )
        | (?P<regex> / (?P<body> (?: \\. | [^/\\] )+ ) / (?P<flags> [imslux]* ) )
        | (?P<special> < [^<>\s]+ > )
        | (?P<mark> [][()|*+?] | \{{ \d* ,? \d* \}} )
        | (?P<name> [\w-]+ )
        | (?P<unknown> . )""",
    re.VERBOSE | re.ASCII,
)
_MARKS = {"(": "(?:", "[": "(?:", "]": ")?"}
# Python reads these in another way than Rust: operations on sets, nested sets, spaces in counts, and the verbose flag.
_READ_OTHERWISE = re.compile(r"&&|--|~~|\[\^?\]?[^\]]*\[|\{[\d,]*\s|\(\?[a-zA-Z]*x")
_VARIED, _UNVARIED = "[ab]", "a?"  # stand for a terminal within another

_Tokens = list[re.Match[str]]


def forces_a_long_stretch(matcher: LLMatcher) -> bool:
    """From where it stands. This works the stretch out even under NO_FORCING."""
    return not matcher.is_stopped() and len(matcher.compute_ff_bytes()) > _LONGEST_STRETCH


def may_force_without_end(lark: str) -> bool:
    try:
        _Terminals(lark).check()
    except (ValueError, RecursionError):  # llguidance has the better message for a grammar that is invalid
        return True
    return False


class _Terminals:
    """Raises ValueError at a loop that is not varied, and at what it does not understand."""

    def __init__(self, lark: str) -> None:
        self._named: dict[str, _Tokens] = {}
        self._unnamed: list[_Tokens] = []
        self._stand_ins: dict[str, str] = {}
        terminal: _Tokens | None = None  # the one that is being defined
        for token in _TOKEN.finditer(lark):
            match token.lastgroup:
                case "skipped" | "imported":
                    pass
                case "unknown":
                    raise ValueError(token[0])
                case "end":
                    terminal = None
                case "head" if token["defined"].isupper():
                    terminal = self._named[token["defined"]] = []
                case "head" if token["attributes"] in (None, "[capture]"):  # with others, a rule is one terminal
                    terminal = None
                case "head" | "ignore":
                    self._unnamed.append(terminal := [])
                case _ if terminal is not None:
                    terminal.append(token)
                case "regex":
                    self._unnamed.append([token])

    def check(self) -> None:
        for tokens in [*self._named.values(), *self._unnamed]:
            self._checked(tokens)

    def _checked(self, tokens: _Tokens) -> Pattern:
        pattern = regex.parse("".join(map(self._as_regex, tokens)))
        for part in walk(pattern):
            is_endless = isinstance(part, Repeat) and part.most is None and not _is_varied(part.body)
            if is_endless or isinstance(part, Look) or part == Step(()):
                raise ValueError(part)
        return pattern

    def _as_regex(self, token: re.Match[str]) -> str:
        match token.lastgroup:
            case "mark":
                return _MARKS.get(token[0], token[0])
            case "string":
                return f"(?:{_escaped(token['quoted'])})"
            case "range":
                return f"[{_escaped(token['low'])}-{_escaped(token['high'])}]"
            case "name":
                return f"(?:{self._stand_in(token[0])})"
            case "regex":
                group = f"(?{token['flags']}:{token['body']})"
                if not _READ_OTHERWISE.search(re.sub(r"\\.", "_", group)):
                    return group
        raise ValueError(token[0])

    def _stand_in(self, name: str) -> str:
        if name not in self._stand_ins:
            is_varied = name not in self._named or _is_varied(self._checked(self._named[name]))
            self._stand_ins[name] = _VARIED if is_varied else _UNVARIED
        return self._stand_ins[name]


def _escaped(quoted: str) -> str:
    return re.escape(json.loads(quoted))


def _is_varied(pattern: Pattern) -> bool:
    return any(map(_offers_a_choice, pattern))


def _offers_a_choice(part: Part) -> bool:
    if isinstance(part, Step):
        return sum(stop - start for start, stop in characters.ranges(part.characters)) > 1
    if isinstance(part, Either):
        first_steps = {branch[0] for branch in part.branches if branch and isinstance(branch[0], Step)}
        return len(first_steps) > 1 or any(map(_is_varied, part.branches))
    return isinstance(part, Repeat) and part.most != 0 and _is_varied(part.body)
