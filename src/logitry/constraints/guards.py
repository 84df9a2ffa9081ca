"""The limits under which llguidance runs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from llguidance import LLParserLimits

from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

Result = TypeVar("Result")

# Fuel bounds the lexer's work, and items the parser's. A step uses up either in about 15 ms.
PARSER_LIMITS = LLParserLimits(
    initial_lexer_fuel=1_000_000,
    max_grammar_size=500_000,
    max_lexer_states=50_000,
    step_lexer_fuel=200_000,
    step_max_items=50_000,
    max_items_in_row=2_000,
    verbose_errors=False,
)

# Compiling recurses along each chain of rules or $refs, and a few thousand links overflow an ordinary stack, which
# kills the process. This is enough for any source within the limit, and only the part that is used takes memory.
_STACK_BYTES = 512 << 20
_stack_size_lock = threading.Lock()


def guarded(function: Callable[..., Result], *arguments: object, param: str) -> Result:
    """Run it on a deep stack, and wait no longer than the limit."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    with _stack_size_lock:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="logitry-grammar", daemon=True).start()
        finally:
            threading.stack_size(usual)
    try:
        return outcome.result(limits.MAX_COMPILE_SECONDS)
    except TimeoutError:
        message = f"{param} is too complex: compiling it takes over the limit of {limits.MAX_COMPILE_SECONDS} s"
        raise InvalidRequest(message, param) from None


def check_length(source: str, param: str) -> None:
    if len(source) > limits.MAX_GRAMMAR_LENGTH:
        raise InvalidRequest(f"{param} is longer than the limit of {limits.MAX_GRAMMAR_LENGTH} characters", param)


def brief(problem: str) -> str:
    """llguidance's messages quote the source, however long it is."""
    return "\n".join(line[:200] for line in problem.replace("<non-verbose/>", "").strip().splitlines()[:8])
