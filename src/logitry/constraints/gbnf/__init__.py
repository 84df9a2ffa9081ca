"""llama.cpp's GBNF, as Lark with the same sentences.

`reader` parses it, `loops` and `lexemes` hand as much as they safely can to llguidance's lexer, and `writer` writes it.
"""

from logitry.constraints.gbnf.dead_ends import has_dead_end
from logitry.constraints.gbnf.lexemes import with_lexemes
from logitry.constraints.gbnf.loops import with_loops
from logitry.constraints.gbnf.reader import Rules, begins_with_a_rule, read
from logitry.constraints.gbnf.writer import written_rules

__all__ = ["begins_with_a_rule", "has_dead_end", "lark", "read"]


def lark(rules: Rules) -> str:
    rules = with_loops(rules)
    return written_rules(with_lexemes(rules), rules)
