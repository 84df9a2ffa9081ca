"""The values of arguments that are written with no quotes, whose types come from the tool's schema."""

import json
import re
from collections.abc import Iterator
from typing import Any

from logitry.service.bodies.json_fields import Json
from logitry.service.tools.literals import Scanner

_KINDS = {type(None): "null", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_CATALOG = "x-catalog"  # its items are written as JSON's strings in every syntax
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def declared_keys(function: Json) -> set[str]:
    return {key for properties in _properties(function.get("parameters", {})) for key in properties}


def typed(text: str, function: Json, key: str) -> Any:
    """A string has no quotes here, so only the schema tells 7 from "7"."""
    kinds = _kinds_of_member(function.get("parameters", {}), key)
    try:
        if (kinds and "string" not in kinds) or (_CATALOG in kinds and text.startswith('"')):
            return Scanner(text).whole_value()
        value = json.loads(_PYTHON_CONSTANTS.get(text, text), parse_constant=int, strict=False)
    except ValueError:
        return text
    return value if _KINDS.get(type(value)) in (kinds or _KINDS.values()) else text


def _kinds_of_member(root: Json, key: str) -> set[str]:
    kinds: set[str] = set()
    members = [properties.get(key) for properties in _properties(root)]
    for schema in _parts(list(filter(None, members)) or [root.get("additionalProperties")], root):
        named, values = schema.get("type"), [schema["const"]] if "const" in schema else schema.get("enum")
        kinds.update(kind for kind in (named if isinstance(named, list) else [named]) if isinstance(kind, str))
        kinds.update(_KINDS.get(type(value), "string") for value in (values if isinstance(values, list) else ()))
        kinds.update(schema.keys() & {_CATALOG})
    return {"number" if kind == "integer" else kind for kind in kinds}


def _properties(root: Json) -> list[Json]:
    return [each["properties"] for each in _parts([root], root) if isinstance(each.get("properties"), dict)]


def _parts(schemas: list[Any], root: Json) -> Iterator[Json]:
    """The schemas, and those that they refer to or combine."""
    seen = set()
    while schemas:
        if isinstance(schema := schemas.pop(), dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            for keyword in ("anyOf", "oneOf", "allOf"):
                schemas += schema[keyword] if isinstance(schema.get(keyword), list) else []
            if re.match("#(/|$)", reference := str(schema.get("$ref"))):
                target: Any = root
                for step in reference.split("/")[1:]:
                    target = target.get(step) if isinstance(target, dict) else None
                schemas.append(target)
