"""A conversation, in whichever dialect it came: its prompt, and the controls that it needs."""

import contextlib
from typing import Any

from logitry.api.defaults import IN_A_CHAT
from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server import wire
from logitry.server.fields import ParamsBuilder
from logitry.server.json_fields import Fields, Json, json_object
from logitry.server.tools.calling import Calling
from logitry.server.tools.declared import Tools
from logitry.server.turn import Turn

TEMPLATE_FIELDS = ("add_generation_prompt", "continue_final_message", "chat_template_kwargs", "reasoning_effort")


class Conversation:
    def __init__(self, runtime: Runtime, fields: Fields, messages: list[Any], tools: Tools) -> None:
        """`messages` are in the shape of chat completions."""
        self._runtime = runtime
        self._calling = Calling(runtime, tools)
        self.messages, self.tools = messages, tools
        self.options = {name: fields.given[name] for name in TEMPLATE_FIELDS if name in fields.given}

    @property
    def can_think(self) -> bool:
        return self._runtime.chat_template.reasoning is not None

    def prompt(self) -> str:
        messages = [self._message(message) for message in self.messages]
        if (instructions := self._calling.instructions()) and messages:
            messages[0]["content"] = _joined(instructions, "\n\n", messages[0].get("content", ""))
        tools = self.tools.listed if self.tools.listed and self._calling.template.shows_tools else None
        return self._runtime.chat_template.render(messages, self.options | {"tools": tools})

    def steer(self, builder: ParamsBuilder) -> None:
        builder.defaults |= IN_A_CHAT
        if self.tools.callable:
            builder.is_free_text = self.tools.is_optional and "guided_json" not in builder.values
            self._calling.constrain(builder)

    def new_turn(self) -> Turn:
        return Turn(self._calling.parser() if self.tools.callable else None)

    def _message(self, given: Any) -> Json:
        """Templates ask whether a key is present, and take a call's arguments as an object."""
        if not isinstance(given, dict):
            raise checks.refusal("messages", "a list of objects", given)
        template = self._calling.template
        message = {key: value for key, value in given.items() if value is not None}
        if message.get("role") == "developer" and "developer" not in template.source:
            message["role"] = "system"
        if "refusal" in message and not message.get("content"):
            message["content"] = message["refusal"]
        calls = [_call(call) for call in checks.listed("messages.tool_calls", message.pop("tool_calls", []))]
        if calls and template.calls_shown:
            message["tool_calls"] = calls
        elif calls:
            text = self._calling.written([call["function"] for call in calls])
            message["content"] = _joined(message["content"], "\n", text) if message.get("content") else text
        if thought := message.get("reasoning") or message.get("reasoning_content"):
            message["reasoning_content"] = thought
            if not (calls and message.get("content")):  # gpt-oss's template would refuse the three together
                message.setdefault("thinking", thought)
        return message


def _call(given: Any) -> Json:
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
