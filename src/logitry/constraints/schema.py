"""JSON schemas, checked and made ready for llguidance."""

import json
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from logitry import limits
from logitry.errors import InvalidRequest

# One layout, that of json.dumps: no output can run on in whitespace, and no beam is spent on another's spacing.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

# Fuel bounds the lexer's work, and items the parser's: each of a step's limits is used up in about 15 ms.
PARSER_LIMITS = LLParserLimits(
    initial_lexer_fuel=1_000_000,
    max_grammar_size=500_000,
    max_lexer_states=50_000,
    step_lexer_fuel=200_000,
    step_max_items=50_000,
    max_items_in_row=2_000,
    verbose_errors=False,
)


def checked_schema(schema: dict[str, Any], param: str) -> dict[str, Any]:
    """The schema with our layout. llguidance refuses what it cannot enforce, and has no way to fetch a `$ref`."""
    if schema.get("x-guidance", _LAYOUT) != _LAYOUT:
        raise InvalidRequest(f"{param} has the keyword x-guidance, which is not supported", param)
    laid_out = {**schema, "x-guidance": _LAYOUT}
    check_length(text := json.dumps(laid_out, ensure_ascii=False), param)
    try:
        problem = LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(text), limits=PARSER_LIMITS)
    except ValueError as error:
        problem = str(error)
    if problem.startswith("oneOf"):
        problem = "oneOf needs branches that plainly exclude one another; use anyOf"
    if problem:
        raise InvalidRequest(f"{param} has a JSON schema that cannot be enforced: {brief(problem)}", param)
    return laid_out


def check_length(source: str, param: str) -> None:
    if len(source) > limits.MAX_GRAMMAR_LENGTH:
        raise InvalidRequest(f"{param} is longer than the limit of {limits.MAX_GRAMMAR_LENGTH} characters", param)


def brief(problem: str) -> str:
    """llguidance's messages quote the source, however long it is."""
    return "\n".join(line[:200] for line in problem.replace("<non-verbose>", "").strip().splitlines()[:8])
