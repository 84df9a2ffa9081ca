"""From a body of Anthropic's Messages API to a conversation."""

from collections.abc import Iterator
from typing import Any

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.server.conversation import TEMPLATE_FIELDS, Conversation
from logitry.server.dialects.parts import text_at, typed_objects
from logitry.server.json_fields import Fields, Json, json_object
from logitry.server.tools.declared import Mode, Tools, as_function

_UNSUPPORTED = ("thread", "compaction", "container", "context_management", "diagnostics", "fallbacks", "mcp_servers")
_WITH_NO_EFFECT = ("cache_control", "inference_geo", "speed", "user_profile_id", "workspace_id")
CONVERSATION_FIELDS = frozenset(
    {"messages", "system", "tools", "tool_choice", "thinking", "output_config"}
    | {*TEMPLATE_FIELDS, *_UNSUPPORTED, *_WITH_NO_EFFECT}
)

_BLOCKS = {
    "user": ("text", "tool_result"),
    "assistant": ("text", "tool_use", "thinking", "redacted_thinking"),
    "system": ("text",),
}
_TOOL_KEYS = ("type", "name", "description", "input_schema", "strict", "defer_loading")
_TOOL_HINTS = ("cache_control", "eager_input_streaming")
_MODES: dict[str, Mode] = {"auto": "auto", "any": "required", "none": "none"}


def read_conversation(runtime: Runtime, fields: Fields) -> Conversation:
    fields.refuse(_UNSUPPORTED)
    system = _text("system", fields.given.get("system", ""))
    messages: list[Json] = [{"role": "system", "content": system}] * bool(system)
    for role, blocks in _turns(fields.required("messages", checks.listed)):
        messages += _messages(role, blocks)
    conversation = Conversation(runtime, fields, messages, _tools(fields))
    options = conversation.options
    if messages and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:
        options.setdefault("continue_final_message", "add_generation_prompt" not in options)
    if "effort" in (output := output_config(fields)).given:
        options["reasoning_effort"] = output.given["effort"]
    if kind := thinking(fields).given.get("type"):
        variables = json_object("chat_template_kwargs", options.get("chat_template_kwargs", {}))
        options["chat_template_kwargs"] = {"enable_thinking": kind != "disabled"} | variables
    return conversation


def thinking(fields: Fields) -> Fields:
    config = fields.nested("thinking", ("type", "budget_tokens", "display"))
    if "thinking" in fields.given:
        checks.one_of("thinking.type", config.given.get("type"), ("enabled", "adaptive", "disabled"))
        checks.one_of("thinking.display", config.given.get("display", "summarized"), ("summarized", "omitted"))
    return config


def output_config(fields: Fields) -> Fields:
    return fields.nested("output_config", ("effort", "format"))


def _turns(given: list[Any]) -> list[tuple[str, list[tuple[str, Json]]]]:
    """Each turn's role and blocks. Messages in a row with one role are one turn."""
    turns: list[tuple[str, list[tuple[str, Json]]]] = []
    for place, message in enumerate(given):
        where = f"messages[{place}]"
        role = checks.one_of(f"{where}.role", json_object(where, message).get("role"), tuple(_BLOCKS))
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].extend(_blocks(f"{where}.content", message.get("content"), _BLOCKS[role]))
    return turns


def _messages(role: str, blocks: list[tuple[str, Json]]) -> Iterator[Json]:
    texts, thoughts, calls = [], [], []
    for where, block in blocks:
        match block["type"]:
            case "text":
                texts.append(text_at(where, block, "text"))
            case "thinking":
                thoughts.append(text_at(where, block, "thinking"))
            case "tool_use":
                arguments = json_object(f"{where}.input", block.get("input"))
                function = {"name": text_at(where, block, "name"), "arguments": arguments}
                calls.append({"id": text_at(where, block, "id"), "type": "function", "function": function})
            case "tool_result":
                text = "Error: " * (block.get("is_error") is True) + _text(
                    f"{where}.content", block.get("content") or ""
                )
                yield {"role": "tool", "tool_call_id": text_at(where, block, "tool_use_id"), "content": text}
    if texts or role != "user" or not blocks:
        message = {"role": role, "content": "\n".join(texts) if texts else None, "reasoning": "".join(thoughts) or None}
        yield message | ({"tool_calls": calls} if calls else {})


def _blocks(where: str, content: Any, kinds: tuple[str, ...]) -> Iterator[tuple[str, Json]]:
    if isinstance(content, str):
        return iter([(where, {"type": "text", "text": checks.text(where, content)})])
    return typed_objects(where, content, kinds)


def _text(where: str, content: Any) -> str:
    return "\n".join(text_at(at, block, "text") for at, block in _blocks(where, content, ("text",)))


def _tools(fields: Fields) -> Tools:
    tools = Tools(fields, _tool, "input_schema")
    if "tool_choice" in fields.given:
        choice = fields.nested("tool_choice", ("type", "name", "disable_parallel_tool_use"))
        tools.allows_several = not choice.flag("disable_parallel_tool_use")
        if (kind := checks.one_of("tool_choice.type", choice.given.get("type"), (*_MODES, "tool"))) == "tool":
            tools.choose_one(choice.required("name", checks.text))
        else:
            tools.choose(_MODES[kind])
    return tools


def _tool(where: str, given: Json) -> tuple[Fields, Json]:
    checks.one_of(f"{where}.type", given.get("type") or "custom", ("custom",))
    function = Fields(where, given, _TOOL_KEYS + _TOOL_HINTS)
    function.only("defer_loading", False)
    return function, as_function(function, "input_schema")
