"""A Lark grammar with no recursion, as a regular expression: in that form it can hold inside a JSON string."""

import json
import re

from logitry.contract.errors import InvalidRequest

_MAX_LENGTH = 2**16  # of the grammar, and of the expression
_MAX_DEPTH = 64
_TOKEN = re.compile(
    r"""  (?P<skipped> [ \t\r]+ | (?://|\#) .* | \n (?= [ \t]* \| ) | -> [ \t]* \w+ )
        | (?P<end> \n )
        | (?P<head> [?!]? (?P<defined> \w+ ) (?: \.-?\d+ )? [ \t]* : )
        | (?P<imported> %import [ \t]+ common \b (?P<names> [\w .,()]+ ) (?: -> [ \t]* (?P<alias> \w+ ) )? )
        | (?P<ignore> %ignore \b )
        | (?P<range> (?P<low> "(?: \\. | [^"\\\n] )+" ) [ ]* \.\. [ ]* (?P<high> "(?: \\. | [^"\\\n] )+" ) )
        | (?P<string> (?P<quoted> "(?: \\. | [^"\\\n] )*" ) (?P<any_case> i \b )? )
        | (?P<regex> / (?P<body> (?: \\. | [^/\\\n] )+ ) / (?P<flags> [imsx]* ) )
        | (?P<count> ~ [ ]* (?P<least> \d+ ) (?: [ ]* \.\. [ ]* (?P<most> \d+ ) )? )
        | (?P<mark> [][()|*+?] | \{ \d* ,? \d* \} )
        | (?P<name> \w+ )
        | (?P<unknown> .+ )""",
    re.VERBOSE | re.ASCII,
)
_MARKS = {"(": "(?:", "[": "(?:", "]": ")?"}
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:{_DECIMAL}|(?:[0-9]+|{_DECIMAL})[eE][+-]?[0-9]+)"
_NUMBERS = {"INT": "[0-9]+", "FLOAT": _FLOAT, "NUMBER": f"(?:[0-9]+|{_FLOAT})"}
_COMMON = {
    **_NUMBERS,
    **{f"SIGNED_{name}": f"[+-]?{pattern}" for name, pattern in _NUMBERS.items()},
    **{"DIGIT": "[0-9]", "HEXDIGIT": "[0-9a-fA-F]", "DECIMAL": _DECIMAL, "ESCAPED_STRING": r'"(?:\\.|[^"\\\n])*"'},
    **{"LCASE_LETTER": "[a-z]", "UCASE_LETTER": "[A-Z]", "LETTER": "[a-zA-Z]", "WORD": "[a-zA-Z]+"},
    **{"CNAME": "[a-zA-Z_][a-zA-Z0-9_]*", "WS_INLINE": r"[ \t]+", "WS": r"[ \t\f\r\n]+"},
    **{"CR": r"\r", "LF": r"\n", "NEWLINE": r"(?:\r?\n)+"},
}


def as_regex(where: str, grammar: str) -> str:
    return _Grammar(where, grammar).regex()


class _Grammar:
    def __init__(self, where: str, source: str) -> None:
        self._where = where
        self._bodies: dict[str, list[re.Match[str]]] = {}
        self._ignored: list[list[re.Match[str]]] = []
        self._written: dict[str, str] = {}
        self._gap = ""  # what may stand between terminals
        if len(source) > _MAX_LENGTH:
            raise self._refusal(f"it is over the limit of {_MAX_LENGTH} characters")
        body: list[re.Match[str]] | None = None
        for token in _TOKEN.finditer(source):
            match token.lastgroup:
                case "skipped":
                    pass
                case "end":
                    body = None
                case "head":
                    body = self._bodies[token["defined"]] = []
                case "ignore":
                    self._ignored.append(body := [])
                case "imported":
                    names = _COMMON.keys() & re.findall(r"\w+", token["names"])
                    self._written |= {token["alias"] or name: _COMMON[name] for name in names}
                case kind if kind != "unknown" and body is not None:
                    body.append(token)
                case _:
                    raise self._refusal(f"{token[0][:40]!r} is not understood")

    def regex(self) -> str:
        ignored = ""
        for body in self._ignored:
            ignored = self._within_limit(f"{ignored}|{self._body(body, (), is_rule=False)}")
        self._gap = ignored and f"(?:{ignored[1:]})*"
        return f"{self._gap}(?:{self._named('start', ())})"

    def _named(self, name: str, within: tuple[str, ...]) -> str:
        if name not in self._written:
            if name in within:
                raise self._refusal(f"{name[:40]} is recursive. Write it with a repeat, or use a function tool")
            if name not in self._bodies:
                raise self._refusal(f"{name[:40]} is not defined")
            if len(within) > _MAX_DEPTH:
                raise self._refusal(f"its rules are nested deeper than the limit of {_MAX_DEPTH}")
            self._written[name] = self._body(self._bodies[name], (*within, name), is_rule=not name.isupper())
        return self._written[name]

    def _body(self, tokens: list[re.Match[str]], within: tuple[str, ...], is_rule: bool) -> str:
        text = ""
        for token in tokens:
            if token["mark"]:
                text += _MARKS.get(token[0], token[0])
            elif token["count"]:
                text += f"{{{token['least']},{token['most'] or token['least']}}}"
            else:
                atom = self._named(token[0], within) if token["name"] else self._terminal(token)
                has_gap = self._gap and is_rule and (not token["name"] or token[0].isupper())
                text = self._within_limit(text + (f"(?:(?:{atom}){self._gap})" if has_gap else f"(?:{atom})"))
        return text

    def _terminal(self, token: re.Match[str]) -> str:
        if token["regex"]:
            return f"(?{token['flags']}:{token['body']})"
        if token["range"]:
            return f"[{self._literal(token['low'])}-{self._literal(token['high'])}]"
        return f"(?{token['any_case'] or ''}:{self._literal(token['quoted'])})"

    def _literal(self, quoted: str) -> str:
        try:
            return re.escape(json.loads(quoted, strict=False))
        except ValueError:
            raise self._refusal(f"{quoted[:40]} has an escape that JSON has not") from None

    def _within_limit(self, text: str) -> str:
        if len(text) > _MAX_LENGTH:
            raise self._refusal(f"written out, it is over the limit of {_MAX_LENGTH} characters")
        return text

    def _refusal(self, cause: str) -> InvalidRequest:
        return InvalidRequest(f"{self._where} cannot be enforced: {cause}", self._where)
