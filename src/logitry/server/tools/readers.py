"""From the text between a call's markers to names and arguments. Text of another form raises ValueError."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from logitry.server import wire
from logitry.server.json_fields import Json
from logitry.server.tools.literals import Scanner

Calls = Iterator[tuple[str, Any]]
Functions = Mapping[str, Json]

_NAME = r"([\w.:/-]+)"
_KINDS = {type(None): "null", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_CATALOG = "x-catalog"  # its items are written as JSON's strings in every syntax
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def json_list(text: str, _: Functions) -> Calls:
    match json.loads(text):
        case list(calls) if all(isinstance(call, dict) for call in calls):
            yield from ((call.get("name"), arguments_of(call)) for call in calls)


def arguments_of(call: Json) -> Any:
    """Of a call in JSON. Some models quote them as a string, as OpenAI's replies do."""
    arguments = call.get("arguments", call.get("parameters", {}))
    return wire.parsed(arguments.encode()) if isinstance(arguments, str) else arguments


def mistral_calls(text: str, _: Functions) -> Calls:
    scanner = Scanner(text)
    while not scanner.is_done():
        yield scanner.take(rf"(?:\[TOOL_CALLS\])?{_NAME}(?:\[CALL_ID\]\w+)?\[ARGS\]"), scanner.value()


def channel_call(text: str, _: Functions) -> Calls:
    scanner = Scanner(text)
    yield scanner.take(rf"{_NAME}.*?<\|message\|>"), scanner.value()
    scanner.finds(r"<\|call\|>")
    scanner.take(r"\Z")


def python_calls(text: str, _: Functions) -> Calls:
    scanner = Scanner(text)
    end = r"\]\s*\Z" if scanner.finds(r"\[") else r"\Z"
    while not scanner.finds(end):
        yield scanner.take(rf"{_NAME}\("), scanner.members("=", r"\)")
        scanner.finds(",")


def gemma_call(text: str, _: Functions) -> Calls:
    scanner = Scanner(text)
    yield scanner.take(rf"call:{_NAME}"), scanner.value()
    scanner.take(r"\Z")


def xml_call(text: str, functions: Functions) -> Calls:
    scanner = Scanner(text)
    name, arguments = scanner.take(rf"<function={_NAME}>"), {}
    while scanner.finds("<parameter="):
        key = scanner.key(">")
        arguments[key] = _typed(scanner.take(r">\n?(.*?)\n?</parameter>"), functions.get(name, {}), key)
    scanner.take(r"</function>\s*\Z")
    yield name, arguments


def key_value_call(text: str, functions: Functions) -> Calls:
    scanner = Scanner(text)
    name, arguments = scanner.take(_NAME), {}
    while not scanner.is_done():
        scanner.take("<arg_key>")
        key = scanner.key("<")
        value = scanner.take(r"</arg_key>\s*<arg_value>(.*?)</arg_value>")
        arguments[key] = _typed(value, functions.get(name, {}), key)
    yield name, arguments


def _typed(text: str, function: Json, key: str) -> Any:
    """A string has no quotes here, so only the schema tells 7 from "7"."""
    kinds = _kinds_of_member(function.get("parameters", {}), key)
    try:
        if (kinds and "string" not in kinds) or (_CATALOG in kinds and text.startswith('"')):
            return Scanner(text).whole_value()
        value = json.loads(_PYTHON_CONSTANTS.get(text, text), parse_constant=int)
    except ValueError:
        return text
    return value if _KINDS.get(type(value)) in (kinds or _KINDS.values()) else text


def _kinds_of_member(root: Json, key: str) -> set[str]:
    kinds: set[str] = set()
    members = [each["properties"].get(key) for each in _parts([root], root) if isinstance(each.get("properties"), dict)]
    for schema in _parts(list(filter(None, members)) or [root.get("additionalProperties")], root):
        named, values = schema.get("type"), [schema["const"]] if "const" in schema else schema.get("enum")
        kinds.update(kind for kind in (named if isinstance(named, list) else [named]) if isinstance(kind, str))
        kinds.update(_KINDS.get(type(value), "string") for value in (values if isinstance(values, list) else ()))
        kinds.update(schema.keys() & {_CATALOG})
    return {"number" if kind == "integer" else kind for kind in kinds}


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
