"""llama.cpp's GBNF, as Lark with the same sentences.

`reader` parses it, `loops` and `lexemes` hand as much as they safely can to llguidance's lexer, and `writer` writes it.
"""

from collections.abc import Mapping

from logitry.constraints.gbnf.lexemes import with_lexemes
from logitry.constraints.gbnf.loops import with_loops
from logitry.constraints.gbnf.reader import begins_with_a_rule, read
from logitry.constraints.gbnf.writer import written_rules

__all__ = ["begins_with_a_rule", "lark"]


def lark(source: str, tokens: Mapping[bytes, int]) -> str:
    """`tokens` has the ids of those that the grammar may name, as in <think>."""
    rules = with_loops(read(source, tokens))
    return written_rules(with_lexemes(rules), rules)
