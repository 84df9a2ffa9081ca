"""From OpenAI's messages to the text of a prompt."""

import contextlib
import json
from typing import Any

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server import wire
from logitry.server.json_fields import Fields, json_object
from logitry.server.tools import Tools

_TEMPLATE_FIELDS = ("add_generation_prompt", "continue_final_message", "chat_template_kwargs")
CONVERSATION_FIELDS = frozenset({"messages", "tools", "tool_choice", "parallel_tool_calls", *_TEMPLATE_FIELDS})


def rendered(runtime: Runtime, fields: Fields, tools: Tools) -> str:
    messages = [_message(message, tools.template) for message in fields.required("messages", checks.listed)]
    options = {name: fields.given[name] for name in _TEMPLATE_FIELDS if name in fields.given}
    if tools.listed and "tools" in tools.template:
        options["tools"] = tools.listed
    elif tools.callable and messages:
        messages[0]["content"] = _joined(tools.instructions(), "\n\n", messages[0].get("content", ""))
    return runtime.chat_template.render(messages, options)


def _message(given: Any, source: str) -> dict[str, Any]:
    """Templates ask whether a key is present, and take a call's arguments as an object."""
    if not isinstance(given, dict):
        raise checks.refusal("messages", "a list of objects", given)
    message = {key: value for key, value in given.items() if value is not None}
    if message.get("role") == "developer" and "developer" not in source:
        message["role"] = "system"
    calls = [_call(call) for call in checks.listed("messages.tool_calls", message.pop("tool_calls", []))]
    if calls and "tool_calls" in source:
        message["tool_calls"] = calls
    elif calls:
        text = "\n".join(json.dumps(call["function"], ensure_ascii=False) for call in calls)
        message["content"] = _joined(message["content"], "\n", text) if message.get("content") else text
    return message


def _call(given: Any) -> dict[str, Any]:
    name = "messages.tool_calls.function"
    function = json_object(name, json_object("messages.tool_calls", given).get("function"))
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with contextlib.suppress(InvalidRequest):  # a call that was cut short stays text
            arguments = wire.parsed(arguments.encode(errors="surrogatepass"))
    return {**given, "function": {"name": checks.text(f"{name}.name", function.get("name")), "arguments": arguments}}


def _joined(first: Any, gap: str, second: Any) -> Any:
    """Each is a string or a list of parts."""
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second
    return [
        part
        for content in (first, second)
        for part in (content if isinstance(content, list) else [{"type": "text", "text": content}])
    ]
