"""The tools of OpenAI's Responses API."""

from typing import Any

from logitry.contract import checks
from logitry.service.bodies.json_fields import Fields, Json, json_object
from logitry.service.dialects.parts import Placed
from logitry.service.tools import custom
from logitry.service.tools.declared import MODES, Tools, as_function, check_callers, placed_tools

# OpenAI defines these, and its models alone know them. A type may go on with a version.
_BUILT_IN = (
    *("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "tool_search", "clock"),
    *("computer", "shell", "local_shell", "apply_patch", "programmatic_tool_calling", "video_read"),
)
_KINDS = ("function", "custom")
_SHARED_KEYS = ("type", "name", "description", "defer_loading", "allowed_callers")


def read_tools(fields: Fields, items: list[Placed]) -> Tools:
    tools = Tools(fields)
    _add_all(tools, "tools", fields.given.get("tools", []), replaces=False)
    for where, item in items:
        if item["type"] == "additional_tools":
            _add_all(tools, f"{where}.tools", item.get("tools"), replaces=True)
    choice = fields.given.get("tool_choice", "auto")
    if not isinstance(choice, dict):
        tools.choose(checks.one_of("tool_choice", choice, MODES))
    elif choice.get("type") == "allowed_tools":
        tools.choose_among(fields.nested("tool_choice", ("type", "mode", "tools")), _chosen_name)
    else:
        tools.choose_one(_chosen_name("tool_choice", choice))
    return tools


def is_built_in(tool: Json) -> bool:
    return str(tool.get("type")).startswith(_BUILT_IN)


def shown_name(where: str, given: Json) -> str:
    """Of a call or a choice. Templates have no namespaces, so a namespace goes into its tools' names."""
    namespace = checks.text(f"{where}.namespace", given.get("namespace") or "")
    return _prefix(namespace) + checks.text(f"{where}.name", given.get("name"))


def _prefix(namespace: str) -> str:
    """A tool that has no namespace is in `functions`."""
    return "" if namespace in ("", "functions") else f"{namespace}__"


def _add_all(tools: Tools, place: str, listed: Any, replaces: bool) -> None:
    for where, given in placed_tools(place, listed):
        if is_built_in(given):
            continue
        if checks.one_of(f"{where}.type", given.get("type"), (*_KINDS, "namespace")) != "namespace":
            _add(tools, where, given, replaces)
            continue
        group = Fields(where, given, ("type", "name", "description", "tools"))
        namespace, about = group.required("name", checks.text), group.get("description", checks.text)
        preface = about and f"About the tools of {namespace}: {about}"
        for at, member in placed_tools(f"{where}.tools", group.given.get("tools")):
            _add(tools, at, member, replaces, namespace, preface)
            preface = None


def _add(
    tools: Tools, where: str, given: Json, replaces: bool, namespace: str = "", preface: str | None = None
) -> None:
    enforced = None
    if checks.one_of(f"{where}.type", given.get("type"), _KINDS) == "function":
        declared = Fields(where, given, (*_SHARED_KEYS, "parameters", "strict", "output_schema"))
        function = as_function(declared, "parameters")
    else:
        declared = Fields(where, given, (*_SHARED_KEYS, "format"))
        form = declared.nested("format", ("type", "syntax", "definition"))
        kind = checks.one_of(f"{form.name}.type", form.given.get("type", "text"), ("text", "grammar"))
        function, enforced = custom.as_function(declared, form if kind == "grammar" else None)
    check_callers(declared)
    name = declared.required("name", checks.text)
    function["name"] = _prefix(namespace) + name
    if preface:
        function["description"] = f"{preface}\n\n{function.get('description', '')}".rstrip()
    tools.add(declared, function, custom=enforced, replaces=replaces)
    tools.addresses[function["name"]] = {"name": name} | ({"namespace": namespace} if namespace else {})


def _chosen_name(where: str, given: object) -> str:
    checks.one_of(f"{where}.type", json_object(where, given).get("type"), _KINDS)
    return shown_name(where, Fields(where, given, ("type", "name", "namespace")).given)
