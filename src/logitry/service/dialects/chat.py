"""POST /v1/chat/completions."""

from collections import defaultdict
from typing import Any

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.outputs import Delta
from logitry.engine.request import Request
from logitry.service.bodies.fields import GENERATION_FIELDS, ParamsBuilder
from logitry.service.bodies.json_fields import Fields, Json, json_object
from logitry.service.conversation import PROMPT_FIELDS, Conversation
from logitry.service.dialects.choices import Choices, thinking_fields
from logitry.service.generation import Served
from logitry.service.logprobs import chat_logprobs
from logitry.service.tools import custom
from logitry.service.tools.declared import MODES, Tools, placed_tools
from logitry.service.tools.events import Event
from logitry.service.tools.turn import Turn

CONVERSATION_FIELDS = frozenset({"messages", "tools", "tool_choice", "parallel_tool_calls", *PROMPT_FIELDS})
_TOOL_KINDS = ("function", "custom")
_UNSUPPORTED = ("audio", "function_call", "functions", "moderation", "prediction", "verbosity", "web_search_options")


class Chat(Choices):
    known_fields = (
        GENERATION_FIELDS | CONVERSATION_FIELDS | {*_UNSUPPORTED, "max_completion_tokens", "top_logprobs", "modalities"}
    )
    refused_fields = _UNSUPPORTED
    id_prefix = "chatcmpl-"
    reply_kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def __init__(self, served: Served, fields: Fields) -> None:
        fields.refuse(_UNSUPPORTED)
        checks.one_of("modalities", fields.given.get("modalities", ["text"]), (["text"],))
        builder = ParamsBuilder(fields, served.defaults)
        builder.spellings["prompt"] = "messages"
        builder.take(fields, "max_completion_tokens", "max_tokens")
        builder.read_logprobs_switch(fields)
        conversation = read_conversation(served.runtime, fields)
        conversation.steer(builder)
        self._prepare(served.runtime, fields, builder, [conversation.prompt()], special=False)
        super().__init__(served, fields)
        self._turns: defaultdict[int, Turn] = defaultdict(conversation.new_turn)
        self._custom = conversation.tools.custom
        self._custom_calls: defaultdict[int, custom.CustomCalls] = defaultdict(lambda: custom.CustomCalls(self._custom))
        self._calls_begun: defaultdict[int, int] = defaultdict(int)
        self._opened = 0

    def reply(self) -> Json:
        return super().reply() | self._prompt_report(self.requests[0])

    def _openings(self, request: Request, delta: Delta) -> list[Json]:
        # The official client files choices by position, so they must open in order.
        opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        chunks = [
            {"choices": [{"index": index} | opening]} | ({} if index else self._prompt_report(request))
            for index in range(self._opened, delta.index + 1)
        ]
        self._opened += len(chunks)
        return chunks

    def _content(self, request: Request, delta: Delta, index: int) -> Json:
        turn = self._turns[index]
        events = self._custom_calls[index].read(turn.read(delta), last=delta.finish_reason is not None)
        text, thought = ("".join(event.text for event in events if event.kind == kind) for kind in ("text", "thought"))
        calls = [self._call(event, index) for event in events if event.kind == "call"]
        message: Json = {"content": text or None, "tool_calls": calls} if calls else {"content": text}
        message |= thinking_fields(thought)
        content: Json = {"logprobs": None}
        if delta.finish_reason == "stop" and turn.has_called:
            content["finish_reason"] = "tool_calls"
        if self.params.logprobs is not None:
            pieces = request.vocabulary.pieces
            content["logprobs"] = chat_logprobs(delta.logprobs or [], delta.token_ids, self.params.logprobs, pieces)
        return content | ({"delta": message} if self.stream else {"message": {"role": "assistant"} | message})

    def _call(self, event: Event, choice: int) -> Json:
        call: Json = {"function": {"arguments": event.text}}
        if event.name:
            self._calls_begun[choice] += 1
            kind, key = ("custom", "input") if event.name in self._custom else ("function", "arguments")
            call = {"id": event.id, "type": kind, kind: {"name": event.name, key: event.text}}
        return {"index": self._calls_begun[choice] - 1} | call if self.stream else call


def read_conversation(runtime: Runtime, fields: Fields) -> Conversation:
    tools = Tools(fields)
    for where, given in placed_tools("tools", fields.given.get("tools", [])):
        _add_tool(tools, where, given)
    choice = fields.given.get("tool_choice", "auto")
    if not isinstance(choice, dict):
        tools.choose(checks.one_of("tool_choice", choice, MODES))
    elif checks.one_of("tool_choice.type", choice.get("type"), (*_TOOL_KINDS, "allowed_tools")) in _TOOL_KINDS:
        tools.choose_one(_chosen_name("tool_choice", choice))
    else:
        allowed = fields.nested("tool_choice", ("type", "allowed_tools")).nested("allowed_tools", ("mode", "tools"))
        tools.choose_among(allowed, _chosen_name)
    gallery = runtime.gallery()
    messages = gallery.tagged(map(_message, fields.required("messages", checks.listed)))
    return Conversation(runtime, fields, messages, tools, gallery)


def _add_tool(tools: Tools, where: str, given: Json) -> None:
    if checks.one_of(f"{where}.type", given.get("type"), _TOOL_KINDS) == "function":
        declared = Fields(f"{where}.function", given.get("function"), ("name", "description", "parameters", "strict"))
        return tools.add(declared, given["function"])
    declared = Fields(f"{where}.custom", given.get("custom"), ("name", "description", "format"))
    form = declared.nested("format", ("type", "grammar"))
    kind = checks.one_of(f"{form.name}.type", form.given.get("type", "text"), ("text", "grammar"))
    grammar = form.nested("grammar", ("syntax", "definition")) if kind == "grammar" else None
    function, enforced = custom.as_function(declared, grammar)
    return tools.add(declared, function, custom=enforced)


def _message(given: Any) -> Any:
    """With its calls of custom tools as calls of functions. The conversation checks all else."""
    if not isinstance(given, dict) or not isinstance(given.get("tool_calls"), list):
        return given
    return given | {"tool_calls": list(map(_function_call, given["tool_calls"]))}


def _function_call(given: Any) -> Any:
    if not isinstance(given, dict) or given.get("type") != "custom":
        return given
    call = Fields("messages.tool_calls.custom", given.get("custom"), ("name", "input"))
    arguments = custom.as_arguments(call.required("input", checks.text))
    function = {"name": call.required("name", checks.text), "arguments": arguments}
    return {"id": given.get("id"), "type": "function", "function": function}


def _chosen_name(where: str, given: object) -> str:
    kind = checks.one_of(f"{where}.type", json_object(where, given).get("type"), _TOOL_KINDS)
    return str(Fields(where, given, ("type", kind)).nested(kind, ("name",)).required("name", checks.text))
