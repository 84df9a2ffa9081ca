"""The limits under which llguidance runs."""

import re
import threading
from concurrent.futures import Future
from typing import NamedTuple

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from logitry.contract import limits
from logitry.contract.errors import InvalidRequest


class Allowance(NamedTuple):
    """Fuel bounds the lexer's work for one mask, and items the parser's. Either default lasts about 15 ms."""

    fuel: int = 200_000
    items: int = 50_000
    items_in_row: int = 2_000
    states: int = 50_000

    @property
    def parser_limits(self) -> LLParserLimits:
        return LLParserLimits(
            initial_lexer_fuel=5 * self.fuel,
            max_grammar_size=500_000,
            max_lexer_states=self.states,
            step_lexer_fuel=self.fuel,
            step_max_items=self.items,
            max_items_in_row=self.items_in_row,
            verbose_errors=False,
        )


# Compiling recurses along each chain of rules, groups or $refs, and overflowing the stack kills the process.
_LINK = re.compile(r"[\n(\[]|(?<!\\x)\{")
_LEAST_STACK_MIB, _MOST_STACK_MIB = 8, 512
_LINKS_PER_MIB = 128
_stack_size_lock = threading.Lock()


def new_matcher(tokenizer: LLTokenizer, lark: str, allowance: Allowance) -> LLMatcher:
    """With a lexer of its own, compiled on a stack as deep as the grammar could need."""
    mebibytes = min(_LEAST_STACK_MIB + len(_LINK.findall(lark)) // _LINKS_PER_MIB, _MOST_STACK_MIB)
    definition = LLMatcher.grammar_from_lark(lark)
    built: Future[LLMatcher] = Future()

    def build() -> None:
        try:
            built.set_result(LLMatcher(tokenizer, definition, log_level=0, limits=allowance.parser_limits))
        except BaseException as error:
            built.set_exception(error)

    with _stack_size_lock:
        usual = threading.stack_size(mebibytes << 20)
        try:
            threading.Thread(target=build, name="logitry-grammar", daemon=True).start()
        finally:
            threading.stack_size(usual)
    return built.result()


def check_length(source: str, param: str) -> None:
    if len(source) > limits.MAX_GRAMMAR_LENGTH:
        raise InvalidRequest(f"{param} is longer than the limit of {limits.MAX_GRAMMAR_LENGTH} characters", param)


def brief(problem: str) -> str:
    """llguidance's messages quote the source, however long it is."""
    return "\n".join(line[:200] for line in problem.replace("<non-verbose/>", "").strip().splitlines()[:8])
