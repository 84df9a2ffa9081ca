"""JSON schemas, checked and made ready for llguidance."""

import json
from typing import Any

from llguidance import LLMatcher

from logitry.constraints.guards import PARSER_LIMITS, brief, check_length, guarded
from logitry.errors import InvalidRequest

# One layout, that of json.dumps: no output can run on in whitespace, and no beam is spent on another's spacing.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def checked_schema(schema: dict[str, Any], param: str) -> dict[str, Any]:
    """The schema with our layout. llguidance refuses what it cannot enforce, and has no way to fetch a `$ref`."""
    if schema.get("x-guidance", _LAYOUT) != _LAYOUT:
        raise InvalidRequest(f"{param} has the keyword x-guidance, which is not supported", param)
    laid_out = {**schema, "x-guidance": _LAYOUT}
    check_length(text := json.dumps(laid_out, ensure_ascii=False), param)
    try:
        definition = LLMatcher.grammar_from_json_schema(text)
    except ValueError as error:
        raise InvalidRequest(f"{param} is not a JSON schema: {brief(str(error))}", param) from None
    problem = guarded(lambda: LLMatcher.validate_grammar(definition, limits=PARSER_LIMITS), param)
    if problem.startswith("oneOf"):
        problem = "oneOf needs branches that plainly exclude one another; use anyOf"
    if problem:
        raise InvalidRequest(f"{param} has a JSON schema that cannot be enforced: {brief(problem)}", param)
    return laid_out
