"""JSON schemas, checked and made ready for llguidance."""

import json
import math
from typing import Any, NamedTuple

from llguidance import LLMatcher

from logitry.constraints.guards import PARSER_LIMITS, brief, check_length, guarded
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams

# One layout, that of json.dumps: no output can run on in whitespace, and no beam is spent on another's spacing.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

_EXACT_INTEGERS = 2**53 - 1  # llguidance reads every number as a double
_INWARD = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("const", "enum", "default", "examples", "example")


class SchemaSource(NamedTuple):
    """All that a request's grammar depends on. Its repr is the grammar's key in the cache."""

    text: str

    @classmethod
    def of(cls, params: SamplingParams) -> "SchemaSource":
        return cls(params.guided_json)


def schema_grammar(source: SchemaSource) -> str:
    """The grammar in llguidance's Lark. This can take any time and memory, so it is called through `guarded`."""
    return f"start: %json {json.dumps(_laid_out(json.loads(source.text), 'guided_json'))}"


def checked_schema(schema: dict[str, Any], param: str) -> dict[str, Any]:
    """For a grammar that embeds the schema with %json."""
    return guarded(_laid_out, schema, param, param=param)


def _laid_out(schema: dict[str, Any], param: str) -> dict[str, Any]:
    """The schema with our layout. llguidance refuses what it cannot enforce, and has no way to fetch a `$ref`."""
    if schema.get("x-guidance", _LAYOUT) != _LAYOUT:
        raise InvalidRequest(f"{param} has the keyword x-guidance, which is not supported", param)
    check_length(json.dumps(schema, ensure_ascii=False), param)
    try:
        laid_out = {**_tightened(schema, param), "x-guidance": _LAYOUT}
        definition = LLMatcher.grammar_from_json_schema(json.dumps(laid_out))
    except InvalidRequest:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{param} is not a JSON schema: {brief(str(error))}", param) from None
    problem = LLMatcher.validate_grammar(definition, limits=PARSER_LIMITS)
    if problem.startswith("oneOf"):
        problem = "oneOf needs branches that plainly exclude one another; use anyOf"
    if problem:
        raise _unenforceable(param, brief(problem))
    return laid_out


def _unenforceable(param: str, why: str) -> InvalidRequest:
    return InvalidRequest(f"{param} has a JSON schema that cannot be enforced: {why}", param)


def _tightened(node: Any, param: str) -> Any:
    """Close the gaps through which llguidance would let an invalid output."""
    if isinstance(node, list):
        return [_tightened(part, param) for part in node]
    if not isinstance(node, dict):
        return node
    least, required = node.get("minProperties"), node.get("required")
    if isinstance(least, int) and least > 1 + (len(required) if isinstance(required, list) else 0):
        raise _unenforceable(param, "minProperties may exceed the required keys by one at most, as others can repeat")
    tightened = {}
    for keyword, value in node.items():
        if keyword in ("const", "enum") and _holds_inexact_integer(value):
            raise _unenforceable(param, f"{keyword} holds an integer beyond 2**53")
        if keyword in _INWARD and type(value) in (int, float):
            value = _safe_bound(node, keyword, param)
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            value = {name: _tightened(part, param) for name, part in value.items()}
        elif keyword not in _DATA:
            value = _tightened(value, param)
        tightened[keyword] = value
    return tightened


def _safe_bound(node: dict[str, Any], keyword: str, param: str) -> float:
    value, inward = node[keyword], _INWARD[keyword]
    if value * inward > _EXACT_INTEGERS:
        raise _unenforceable(param, f"{keyword} allows only numbers beyond 2**53")
    if abs(value) > _EXACT_INTEGERS:
        return -inward * _EXACT_INTEGERS
    # Between 5 and 5.8, llguidance allows "5" even where that bound is exclusive.
    narrow = any(type(node.get(other)) is float and 0 < abs(node[other] - value) < 1 for other in _INWARD)
    if narrow and keyword.startswith("exclusive") and value % 1 == 0:
        return value + inward * max(1e-12, math.ulp(value))
    return value


def _holds_inexact_integer(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_inexact_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _EXACT_INTEGERS
