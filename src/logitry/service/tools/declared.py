"""A request's tools, in whichever dialect they came."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, Literal

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.service.bodies import limits
from logitry.service.bodies.json_fields import Fields, Json, json_object

Mode = Literal["none", "auto", "required"]
MODES = ("none", "auto", "required")

_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)


class Tools:
    def __init__(self, fields: Fields) -> None:
        self._shown: dict[str, Json] = {}
        self.callable: dict[str, Json] = {}  # each has `parameters` and `strict` where the client gave them
        self.custom: set[str] = set()
        self.addresses: dict[str, Json] = {}  # Responses' own `name` and `namespace` for each
        self.is_optional = True
        self.allows_several = fields.flag("parallel_tool_calls", True)

    @property
    def listed(self) -> list[Json]:
        """As templates take them."""
        return [{"type": "function", "function": function} for function in self._shown.values()]

    def add(self, declared: Fields, function: Json, *, custom: Json | None = None, replaces: bool = False) -> None:
        """`function` is what the model is shown. `custom` is what a custom tool's calls are held to."""
        declared.required("name", checks.text)
        name = function["name"]
        if not _NAME.fullmatch(name) or (name in self._shown and not replaces):
            wanted = "a name of its own, of at most 128 letters, digits and _-.:/"
            raise checks.refusal(f"{declared.name}.name", wanted, name)
        declared.flag("strict")
        for key in ("parameters", "input_schema"):
            declared.get(key, _object_schema)
        self._shown[name] = function
        self.callable[name] = {key: value for key, value in function.items() if value is not None} | (custom or {})
        (self.custom.add if custom else self.custom.discard)(name)
        if len(self._shown) > limits.MAX_TOOLS:
            raise InvalidRequest(f"tools has more than the limit of {limits.MAX_TOOLS} in all", "tools")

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


def placed_tools(where: str, value: Any) -> Iterator[tuple[str, Json]]:
    for place, given in enumerate(checks.listed(where, value, limits.MAX_TOOLS)):
        yield f"{where}[{place}]", json_object(f"{where}[{place}]", given)


def as_function(declared: Fields, schema_key: str) -> Json:
    """A tool that was declared flat, with the keys that templates take."""
    keys = {"name": "name", "description": "description", "parameters": schema_key, "strict": "strict"}
    return {ours: declared.given[theirs] for ours, theirs in keys.items() if theirs in declared.given}


def check_callers(declared: Fields) -> None:
    """The model is the only caller here: no code is run."""
    if "direct" not in (callers := declared.get("allowed_callers", checks.listed, ["direct"])):
        raise checks.refusal(f"{declared.name}.allowed_callers", "a list that has 'direct'", callers)


def _object_schema(where: str, value: Any) -> None:
    checks.one_of(f"{where}.type", json_object(where, value).get("type", "object"), ("object",))
