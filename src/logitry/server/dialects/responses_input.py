"""From the input of OpenAI's Responses API to a conversation."""

from typing import Any

from logitry.contract import checks
from logitry.server.conversation import TEMPLATE_FIELDS, Conversation
from logitry.server.dialects.parts import Placed, text_at, typed_objects
from logitry.server.dialects.responses_stored import Lookup
from logitry.server.generation import Served
from logitry.server.json_fields import Fields, Json, json_object
from logitry.server.tools.declared import MODES, Tools, as_function

CONVERSATION_FIELDS = frozenset(
    {"input", "instructions", "previous_response_id", "conversation", "reasoning", "text", "truncation"}
    | {"tools", "tool_choice", "parallel_tool_calls", *TEMPLATE_FIELDS}
)

_ITEMS = ("message", "function_call", "function_call_output", "reasoning", "item_reference")
_ROLES = ("user", "assistant", "system", "developer")
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
_TOOL_KEYS = ("type", "name", "description", "parameters", "strict", "defer_loading")


def conversation_of(served: Served, fields: Fields) -> Conversation:
    return read_conversation(served, fields, read_items(served, fields))


def read_items(served: Served, fields: Fields) -> list[Placed]:
    """The conversation so far, without the instructions, which hold for one response only."""
    stored, items = Lookup(served), []
    if (previous := fields.get("previous_response_id", checks.text)) is not None:
        items = [("previous_response_id", item) for item in stored.items_through(previous)]
    given = fields.given.get("input", [])
    given = [{"role": "user", "content": checks.text("input", given)}] if isinstance(given, str) else given
    listed = [_typed(json_object(f"input[{place}]", item)) for place, item in enumerate(checks.listed("input", given))]
    for where, item in typed_objects("input", listed, _ITEMS):
        is_reference = item["type"] == "item_reference"
        items.append((where, stored.item(f"{where}.id", text_at(where, item, "id")) if is_reference else item))
    return items


def _typed(item: Json) -> Json:
    return item | {"type": item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")}


def _messages(items: list[Placed]) -> list[Json]:
    """The items of one turn of the model's become one message."""
    messages: list[Json] = []
    for where, item in items:
        match item["type"]:
            case "function_call_output":
                text = _text(f"{where}.output", item.get("output"))
                messages.append({"role": "tool", "tool_call_id": text_at(where, item, "call_id"), "content": text})
            case "function_call":
                function = {key: text_at(where, item, key) for key in ("name", "arguments")}
                call = {"id": text_at(where, item, "call_id"), "type": "function", "function": function}
                _turn(messages).setdefault("tool_calls", []).append(call)
            case "reasoning":
                parts = typed_objects(f"{where}.content", item.get("content") or [], ("reasoning_text",))
                if thought := "".join(text_at(*part, "text") for part in parts):
                    _turn(messages, lacking="reasoning")["reasoning"] = thought
            case _ if checks.one_of(f"{where}.role", item.get("role"), _ROLES) == "assistant":
                _turn(messages, lacking="content")["content"] = _text(f"{where}.content", item.get("content"))
            case _:
                messages.append({"role": item["role"], "content": _text(f"{where}.content", item.get("content"))})
    return messages


def read_conversation(served: Served, fields: Fields, items: list[Placed]) -> Conversation:
    fields.refuse(("conversation",))
    history = _messages(items)
    tools = Tools(fields, _tool, "parameters")
    choice = fields.given.get("tool_choice", "auto")
    if not isinstance(choice, dict):
        tools.choose(checks.one_of("tool_choice", choice, MODES))
    elif choice.get("type") == "allowed_tools":
        tools.choose_among(fields.nested("tool_choice", ("type", "mode", "tools")), _chosen_name)
    else:
        tools.choose_one(_chosen_name("tool_choice", choice))
    # Many templates take one system message, and only at the start.
    count = next((n for n, message in enumerate(history) if message["role"] not in _ROLES[2:]), len(history))
    texts = [fields.get("instructions", checks.text), *(message["content"] for message in history[:count])]
    system = [{"role": "system", "content": "\n\n".join(filter(None, texts))}] * any(texts)
    conversation = Conversation(served.runtime, fields, system + history[count:], tools)
    reasoning = fields.nested("reasoning", ("effort", "summary", "generate_summary", "context", "mode"))
    reasoning.only("context", "auto")
    reasoning.only("mode", "standard")
    if "effort" in reasoning.given:
        conversation.options["reasoning_effort"] = reasoning.given["effort"]
    return conversation


def _turn(messages: list[Json], lacking: str = "") -> Json:
    if not messages or messages[-1]["role"] != "assistant" or lacking in messages[-1]:
        messages.append({"role": "assistant"})
    return messages[-1]


def _text(where: str, content: Any) -> str:
    if isinstance(content, str):
        return checks.text(where, content)
    return "\n".join(
        text_at(at, part, _TEXT_KEYS[part["type"]]) for at, part in typed_objects(where, content, _TEXT_KEYS)
    )


def _tool(where: str, given: Json) -> tuple[Fields, Json]:
    checks.one_of(f"{where}.type", given.get("type"), ("function",))
    function = Fields(where, given, _TOOL_KEYS)
    function.only("defer_loading", False)
    return function, as_function(function, "parameters")


def _chosen_name(where: str, given: object) -> str:
    checks.one_of(f"{where}.type", json_object(where, given).get("type"), ("function",))
    return str(Fields(where, given, ("type", "name")).required("name", checks.text))
