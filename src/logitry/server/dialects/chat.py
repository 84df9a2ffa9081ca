"""POST /v1/chat/completions."""

from collections import defaultdict

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.outputs import Delta
from logitry.engine.request import Request
from logitry.server.conversation import TEMPLATE_FIELDS, Conversation
from logitry.server.dialects.choices import Choices, thinking_fields
from logitry.server.events import Event
from logitry.server.fields import GENERATION_FIELDS, ParamsBuilder
from logitry.server.generation import Served
from logitry.server.json_fields import Fields, Json, json_object
from logitry.server.logprobs import chat_logprobs
from logitry.server.tools.declared import MODES, Tools
from logitry.server.turn import Turn

CONVERSATION_FIELDS = frozenset({"messages", "tools", "tool_choice", "parallel_tool_calls", *TEMPLATE_FIELDS})
_UNSUPPORTED = ("audio", "function_call", "functions", "moderation", "prediction", "verbosity", "web_search_options")


class Chat(Choices):
    known_fields = (
        GENERATION_FIELDS | CONVERSATION_FIELDS | {*_UNSUPPORTED, "max_completion_tokens", "top_logprobs", "modalities"}
    )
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
        events = turn.read(delta)
        text, thought = ("".join(event.text for event in events if event.kind == kind) for kind in ("text", "thought"))
        calls = [self._call(event, index) for event in events if event.kind == "call"]
        message = ({"content": text or None, "tool_calls": calls} if calls else {"content": text}) | thinking_fields(
            thought
        )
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
            call = {"id": event.id, "type": "function", "function": {"name": event.name, "arguments": event.text}}
        return {"index": self._calls_begun[choice] - 1} | call if self.stream else call


def read_conversation(runtime: Runtime, fields: Fields) -> Conversation:
    tools = Tools(fields, _tool, "parameters")
    choice = fields.given.get("tool_choice", "auto")
    if not isinstance(choice, dict):
        tools.choose(checks.one_of("tool_choice", choice, MODES))
    elif checks.one_of("tool_choice.type", choice.get("type"), ("function", "allowed_tools")) == "function":
        tools.choose_one(_chosen_name("tool_choice", choice))
    else:
        allowed = fields.nested("tool_choice", ("type", "allowed_tools")).nested("allowed_tools", ("mode", "tools"))
        tools.choose_among(allowed, _chosen_name)
    return Conversation(runtime, fields, fields.required("messages", checks.listed), tools)


def _tool(where: str, given: Json) -> tuple[Fields, Json]:
    checks.one_of(f"{where}.type", given.get("type"), ("function",))
    return Fields(f"{where}.function", given.get("function"), ("name", "description", "parameters", "strict")), given


def _chosen_name(where: str, given: object) -> str:
    checks.one_of(f"{where}.type", json_object(where, given).get("type"), ("function",))
    return str(Fields(where, given, ("type", "function")).nested("function", ("name",)).required("name", checks.text))
