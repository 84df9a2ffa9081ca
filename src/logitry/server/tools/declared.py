"""A request's tools, in whichever dialect they came."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Literal

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server import limits
from logitry.server.json_fields import Fields, Json, json_object

Mode = Literal["none", "auto", "required"]
MODES = ("none", "auto", "required")

_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)


class Tools:
    def __init__(self, fields: Fields, read: Callable[[str, Json], tuple[Fields, Json]], schema_key: str) -> None:
        """`read` takes a tool's place and value. It gives the function's fields, and the tool as templates take it."""
        self.listed: list[Json] = []
        self.callable: dict[str, Json] = {}  # each has `parameters` and `strict` where the client gave them
        self.is_optional = True
        self.allows_several = fields.flag("parallel_tool_calls", True)
        for place, given in enumerate(checks.listed("tools", fields.given.get("tools", []), limits.MAX_TOOLS)):
            function, tool = read(f"tools[{place}]", json_object(f"tools[{place}]", given))
            name = function.required("name", self._new_name)
            function.flag("strict")
            function.get(schema_key, _object_schema)
            self.listed.append(tool)
            self.callable[name] = {key: value for key, value in tool["function"].items() if value is not None}

    def choose(self, mode: Mode, names: Collection[str] | None = None) -> None:
        """`names` narrows the tools that may be called. The model is still shown them all."""
        for name in names or ():
            if name not in self.callable:
                raise InvalidRequest(f"tool_choice names {name[:128]!r}, which is not in tools", "tool_choice")
        if mode == "none" or names is not None:
            self.callable = {name: self.callable[name] for name in names or ()}
        if mode == "required" and not self.callable:
            raise InvalidRequest("tool_choice requires a call, but there are no tools", "tool_choice")
        self.is_optional = mode != "required"

    def choose_one(self, name: str) -> None:
        self.choose("required", [name])
        self.allows_several = False

    def choose_among(self, allowed: Fields, read_name: Callable[[str, Any], str]) -> None:
        """OpenAI's `allowed_tools`."""
        mode = checks.one_of(f"{allowed.name}.mode", allowed.given.get("mode"), ("auto", "required"))
        entries = allowed.required("tools", partial(checks.listed, most=limits.MAX_TOOLS))
        self.choose(mode, [read_name(f"{allowed.name}.tools[{place}]", each) for place, each in enumerate(entries)])

    def _new_name(self, where: str, value: Any) -> str:
        if not _NAME.fullmatch(checks.text(where, value)) or value in self.callable:
            raise checks.refusal(where, "a name of its own, of at most 128 letters, digits and _-.:/", value)
        return str(value)


def as_function(fields: Fields, schema_key: str) -> Json:
    """A tool that was declared flat, in the shape that templates take."""
    keys = {"name": "name", "description": "description", "parameters": schema_key, "strict": "strict"}
    return {"type": "function", "function": {ours: fields.given[k] for ours, k in keys.items() if k in fields.given}}


def _object_schema(where: str, value: Any) -> None:
    checks.one_of(f"{where}.type", json_object(where, value).get("type", "object"), ("object",))
