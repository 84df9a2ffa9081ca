"""From the input of OpenAI's Responses API to a conversation."""

from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server.conversation import Conversation
from logitry.server.dialects.parts import text_at, typed_objects
from logitry.server.generation import Served
from logitry.server.json_fields import Fields, Json, json_object
from logitry.server.tools.declared import MODES, Tools, as_function

_ITEMS = ("message", "function_call", "function_call_output", "reasoning")
_ROLES = ("user", "assistant", "system", "developer")
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
_TOOL_KEYS = ("type", "name", "description", "parameters", "strict", "defer_loading")


def read_history(served: Served, fields: Fields) -> list[Json]:
    """The messages so far, without the instructions, which hold for one response only."""
    messages = _stored(served, fields.get("previous_response_id", checks.text))
    given = fields.given.get("input", [])
    add_items(messages, [{"role": "user", "content": checks.text("input", given)}] if isinstance(given, str) else given)
    return messages


def add_items(messages: list[Json], items: Any) -> None:
    """The items of one turn of the model's become one message."""
    listed = [json_object(f"input[{place}]", item) for place, item in enumerate(checks.listed("input", items))]
    for where, item in typed_objects(
        "input", [item | {"type": item.get("type") or "message"} for item in listed], _ITEMS
    ):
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


def read_conversation(served: Served, fields: Fields, history: list[Json]) -> Conversation:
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
    return Conversation(served.runtime, fields, system + history[count:], tools)


def _stored(served: Served, response_id: str | None) -> list[Json]:
    if response_id is None:
        return []
    if served.histories is None:
        cause = "needs a server with one engine, and not replicas or a batch job"
    elif (messages := served.histories.find(response_id)) is None:
        cause = f"{response_id[:100]!r} is not stored: it was never kept, or has made room for later responses"
    else:
        return messages
    raise InvalidRequest(f"previous_response_id {cause}. Send the whole conversation as input", "previous_response_id")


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
