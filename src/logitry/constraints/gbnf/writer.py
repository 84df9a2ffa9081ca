"""Rules and their lexemes, in Lark. Every name is our own, so none of the user's can clash with Lark's syntax."""

import functools
from itertools import groupby

from logitry.constraints.gbnf.lexemes import Lexeme
from logitry.constraints.gbnf.reader import ROOT, Reference, Rules, Token
from logitry.constraints.regexes.patterns import (
    Definitions,
    Either,
    Part,
    Pattern,
    Repeat,
    Step,
    written,
    written_count,
)

_EMPTY = '""'


def written_rules(parsed: Rules, rules: Rules) -> str:
    definitions = Definitions()
    names = {name: "start" if name == ROOT else f"r{number}" for number, name in enumerate(parsed)}
    inlined = functools.cache(lambda name: sequence(rules[name], lexed=True))

    def define(right_side: str, lexed: bool) -> str:
        if right_side == _EMPTY:  # llguidance fails on a lexeme that can only be empty
            return _EMPTY
        return definitions.terminal(right_side) if lexed else definitions.rule(right_side)

    def sequence(pattern: Pattern, lexed: bool) -> str:
        pieces = []
        for is_text, grouped in groupby(pattern, lambda part: isinstance(part, Step)):
            run = tuple(grouped)
            pieces += [f"/{written(run)}/"] if is_text else [symbol(part, lexed) for part in run]
        return " ".join(piece for piece in pieces if piece != _EMPTY) or _EMPTY

    def symbol(part: Part, lexed: bool) -> str:
        match part:
            case Lexeme(pattern):
                return define(sequence(pattern, lexed=True), lexed=True)
            case Reference(name):
                return define(inlined(name), lexed) if lexed else names[name]
            case Either(branches):
                return define(" | ".join(dict.fromkeys([sequence(branch, lexed) for branch in branches])), lexed)
            case Repeat(body, _, most):
                name = define(sequence(body, lexed), lexed)
                return _EMPTY if most == 0 or name == _EMPTY else name + written_count(part)
        assert isinstance(part, Token)
        return f"<[{'^' * part.negated}{part.id}]>"

    lines = [f"{names[name]}: {sequence(body, lexed=False)}\n" for name, body in parsed.items()]
    return "".join([*lines, str(definitions)])
