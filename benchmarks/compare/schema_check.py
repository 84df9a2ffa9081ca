"""Whether an output follows the workloads' schema, judged by libraries that none of the engines use for it."""

import json
from typing import Any

import jsonschema
import regex

from ..common.workloads import SCHEMA

_SPACE = r"[ \t\r\n]*"
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'


def _pattern(schema: dict[str, Any]) -> str:
    """With the properties in the schema's order, as every engine writes them."""
    kind, comma = schema.get("type"), f"{_SPACE},{_SPACE}"
    if kind == "object":
        pairs = (f'"{name}"{_SPACE}:{_SPACE}{_pattern(inner)}' for name, inner in schema["properties"].items())
        return rf"\{{{_SPACE}{comma.join(pairs)}{_SPACE}\}}"
    if kind == "array":
        item = _pattern(schema["items"])
        return rf"\[{_SPACE}(?:{item}(?:{comma}{item})*{_SPACE})?\]"
    if kind == "string":
        return _STRING
    values = range(schema["minimum"], schema["maximum"] + 1) if kind == "integer" else schema.get("enum", (True, False))
    return f"(?:{'|'.join(regex.escape(json.dumps(value)) for value in values)})"


_DOCUMENT = regex.compile(_SPACE + _pattern(SCHEMA) + _SPACE)


def follows_schema(text: str, is_finished: bool) -> bool:
    """An unfinished text must be the beginning of one that does."""
    if not is_finished:
        return bool(text) and _DOCUMENT.fullmatch(text, partial=True) is not None
    try:
        jsonschema.validate(json.loads(text), SCHEMA)
    except (ValueError, jsonschema.ValidationError):
        return False
    return True
