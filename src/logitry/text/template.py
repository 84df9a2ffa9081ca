"""One Jinja chat template, which is given the messages in the form that it was written for."""

import contextlib
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from logitry.contract.errors import InvalidRequest
from logitry.text.messages import (
    Messages,
    with_arguments_as_text,
    with_content_in_parts,
    with_empty_for_none,
    with_one_call_each,
    with_results_from_user,
)

_PRINTED_NONE = re.compile("None|null")

# Small conversations whose rendering shows what a template takes.
_PROBE = "LOGITRY_PROBE"
_SYSTEM, _USER, _ASSISTANT = ({"role": role, "content": _PROBE} for role in ("system", "user", "assistant"))
_CALL = {"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {}}}
_TEXT_PROBES: list[Messages] = [[_SYSTEM, _USER], [_USER, _ASSISTANT]]
_NONE_PROBES: list[Messages] = [
    [_USER, {"role": "assistant", "content": None}],
    [_USER, {"role": "assistant", "content": None, "tool_calls": [_CALL]}],
]
_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {"name": "logitry_probe", "description": "", "parameters": {"type": "object", "properties": {}}},
}
_ARGUMENT, _RESULT = "LOGITRY_ARGUMENT", "LOGITRY_RESULT"


def _calling(count: int) -> dict[str, Any]:
    function = {"name": "logitry_probe", "arguments": {"a": _ARGUMENT}}
    calls = [{"id": f"12345678{place}", "type": "function", "function": function} for place in range(count)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class Template:
    def __init__(self, source: str | None, named_tokens: Mapping[str, str]) -> None:
        self.source = source or ""
        self._defaults = {"documents": None, "tools": None, "add_generation_prompt": False, **named_tokens}

    def render(self, variables: Mapping[str, Any]) -> str:
        messages = variables["messages"]
        if any(message.get("tool_calls") for message in messages) and self.calls_shown == 1:
            messages = with_one_call_each(messages)
        if any(message["role"] == "tool" for message in messages) and self._needs_results_from_user:
            messages = with_results_from_user(messages)
        return self._with_fitting_content(messages, variables)

    @cached_property
    def shows_tools(self) -> bool:
        text = self._probed_with_tools([_USER]) if "tools" in self.source else "none"
        return not text or "logitry_probe" in text

    @cached_property
    def calls_shown(self) -> int:
        """Of two calls in one message. Llama 3.1's template refuses the second, and gpt-oss's drops it."""
        shown = (
            count for count in (2, 1) if self._probed_with_tools([_USER, _calling(count)]).count(_ARGUMENT) >= count
        )
        return next(shown, 0)

    @cached_property
    def _needs_results_from_user(self) -> bool:
        def is_shown(role: str) -> bool:
            result = {"role": role, "content": _RESULT, "tool_call_id": "123456780"}
            return _RESULT in self._probed_with_tools([_USER, _calling(1) if self.calls_shown else _ASSISTANT, result])

        return not is_shown("tool") and is_shown("user")

    def _with_fitting_content(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """An assistant's None content, by which DeepSeek-R1's template knows a call, stays where it does no harm."""
        if self._needs_parts:
            return self._rendered(with_content_in_parts(messages), variables)
        if any(message["content"] is None for message in messages) and not self._prints_none:
            with contextlib.suppress(InvalidRequest):
                return self._rendered(with_empty_for_none(messages, except_in="assistant"), variables)
        return self._rendered(with_empty_for_none(messages), variables)

    def _rendered(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """Most templates take a call's arguments as an object. DeepSeek's take only their JSON text."""
        template, variables = self._compiled, {**self._defaults, **variables}
        try:
            return template.render(variables, messages=messages)
        except Exception as error:  # a template is a program, and may raise anything
            with contextlib.suppress(Exception):
                return template.render(variables, messages=with_arguments_as_text(messages))
            with contextlib.suppress(Exception):  # gpt-oss's needs keys that a tool may leave out
                tools = [tool | {"function": _TOOL["function"] | tool["function"]} for tool in variables["tools"]]
                return template.render(variables, messages=messages, tools=tools)
            raise InvalidRequest(f"the chat template refused these messages: {error}", "messages") from None

    @cached_property
    def _prints_none(self) -> bool:
        def nones(probe: Messages) -> int:
            return len(_PRINTED_NONE.findall(self._probed(probe)))

        return any(nones(probe) > nones(with_empty_for_none(probe)) for probe in _NONE_PROBES)

    @cached_property
    def _needs_parts(self) -> bool:
        """Some multimodal templates drop a content, or fail on it, unless it is a list of parts."""

        def is_shown(probe: Messages) -> bool:
            return self._probed(probe).count(_PROBE) >= len(probe)

        return any(not is_shown(probe) and is_shown(with_content_in_parts(probe)) for probe in _TEXT_PROBES)

    def _probed(self, probe: Messages) -> str:
        try:
            return self._rendered(probe, {})
        except InvalidRequest:
            return ""

    def _probed_with_tools(self, probe: Messages) -> str:
        try:
            return self._with_fitting_content(probe, {"tools": [_TOOL]})
        except InvalidRequest:
            return ""

    @cached_property
    def _compiled(self) -> Any:
        if not self.source:
            raise InvalidRequest(
                "this model has no chat template: set the chat_template option, or send a prompt", "messages"
            )
        from logitry.text.jinja import compile_template  # slow to import, and a plain prompt needs none of it

        return compile_template(self.source)
