"""POST /v1/responses: OpenAI's Responses API."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import LogitryError
from logitry.contract.outputs import Delta
from logitry.service.bodies import wire
from logitry.service.bodies.fields import GENERATION_FIELDS, ParamsBuilder
from logitry.service.bodies.json_fields import Fields, Json, json_object
from logitry.service.dialects.parts import Parts, ReplyPart
from logitry.service.dialects.responses_input import CONVERSATION_FIELDS, read_conversation, read_items
from logitry.service.dialects.responses_stored import keep, new_item_id
from logitry.service.dialects.responses_tools import is_built_in
from logitry.service.generation import Served
from logitry.service.tools.events import Event

_UNSUPPORTED = ("access_programs", "background_options", "context_management", "moderation", "prompt")
_WITH_NO_EFFECT = ("client_metadata", "image", "max_tool_calls", "storage_routing")  # the third is for hosted tools
# The reply repeats these, with their defaults.
_REPEATED = {
    **dict.fromkeys(["instructions", "max_output_tokens", "metadata", "previous_response_id", "reasoning"]),
    **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "truncation": "disabled", "background": False},
    "text": {"format": {"type": "text"}},
}
_ITEM_TYPES = {"thought": "reasoning", "text": "message", "call": "function_call"}
_EVENT_NAMES = {
    "reasoning": "reasoning_text",
    "message": "output_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


class Responses(Parts):
    known_fields = GENERATION_FIELDS.union(
        CONVERSATION_FIELDS, _UNSUPPORTED, _WITH_NO_EFFECT, _REPEATED, ("include", "top_logprobs")
    )
    refused_fields = (*_UNSUPPORTED, "conversation")

    def __init__(self, served: Served, fields: Fields) -> None:
        fields.refuse(_UNSUPPORTED)
        fields.only("background", False)
        fields.nested("stream_options", ("include_obfuscation", "include_usage"))
        builder = _controls(served, fields)
        items = read_items(served, fields)
        self._given = wire.repeatable("input", [item for _, item in items])
        self._histories = served.histories if fields.flag("store", True) else None
        conversation = read_conversation(served, fields, items)
        if "effort" in fields.given.get("reasoning", ()):
            builder.spellings["reasoning_effort"] = "reasoning.effort"
        self._begin(served, fields, builder, conversation)
        self._head = {
            "id": f"resp_{secrets.token_hex(24)}",  # whoever has it can read the conversation
            "object": "response",
            "created_at": int(time.time()),
            "model": served.model,
            "temperature": self.params.temperature,
            "top_p": self.params.top_p,
            "store": self._histories is not None,
            "error": None,
            **{name: fields.get(name, wire.repeatable, default) for name, default in _REPEATED.items()},
        }
        self._head["tools"] = [tool for tool in self._head["tools"] if not is_built_in(tool)]
        self._item_ids: list[str] = []
        self._unsent_logprobs: list[Json] = []
        self._part_logprobs: list[Json] = []
        self._items: list[Json] = []

    @classmethod
    def error_chunk(cls, error: LogitryError, chunks_sent: int) -> Json:
        """The event's type has the details at the top, and the official client raises only if they are nested."""
        body = cls.error_reply(error)[1]
        return body["error"] | body | {"type": "error", "sequence_number": chunks_sent}

    @property
    def keep_alive(self) -> bytes:
        """Events, since Codex's idle timer does not see comments. Each reading counts as sent."""
        data = b""
        for name in ["in_progress"] if self._has_started else ["created", "in_progress"]:
            data += self.framed(self._progress(name))
            self.chunks_sent += 1
        self._has_started = True
        return data

    def _events(self, delta: Delta) -> list[Event]:
        if self.params.logprobs is not None:
            self._unsent_logprobs += self._logprobs(delta)["content"]
        return super()._events(delta)

    def _event(self, name: str, /, **body: Any) -> Json:
        return {"type": f"response.{name}", "sequence_number": self.chunks_sent, **body}

    def _started(self) -> Iterator[Json]:
        yield self._progress("created")
        yield self._progress("in_progress")

    def _progress(self, name: str) -> Json:
        state: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        return self._event(name, response=self._head | state)

    def _opened(self, part: ReplyPart) -> Iterator[Json]:
        self._item_ids.append(new_item_id(self._type(part)))
        self._part_logprobs = []
        yield self._event("output_item.added", output_index=part.index, item=self._item(part, "in_progress", []))
        if part.kind != "call":
            yield self._event("content_part.added", **self._place(part), part=self._content(part))

    def _grown(self, part: ReplyPart, text: str) -> Iterator[Json]:
        logprobs = {"logprobs": self._take_logprobs()} if part.kind == "text" else {}
        yield self._event(f"{_EVENT_NAMES[self._type(part)]}.delta", **self._place(part), delta=text, **logprobs)

    def _closed(self, part: ReplyPart) -> Iterator[Json]:
        done, place, content = f"{_EVENT_NAMES[self._type(part)]}.done", self._place(part), []
        if part.kind == "call":
            yield self._event(done, **place, **self._call(part))
        else:
            if part.kind == "text":
                self._take_logprobs()
            content = [self._content(part)]
            logprobs = {"logprobs": self._part_logprobs} if part.kind == "text" else {}
            yield self._event(done, **place, text=part.text, **logprobs)
            yield self._event("content_part.done", **place, part=content[0])
        self._items.append(self._item(part, "incomplete" if part.is_cut_short else "completed", content))
        yield self._event("output_item.done", output_index=part.index, item=self._items[-1])

    def _ended(self) -> Iterator[Json]:
        response = self._whole()
        yield self._event(response["status"], response=response)

    def _whole(self) -> Json:
        usage, is_complete = self.usage, self._output.finish_reason == "stop"
        response = {
            **self._head,
            "status": "completed" if is_complete else "incomplete",
            "incomplete_details": None if is_complete else {"reason": "max_output_tokens"},
            "output": self._items,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.generated,
                "output_tokens_details": {"reasoning_tokens": usage.thinking},
                "total_tokens": usage.prompt + usage.generated,
            },
        }
        if self._histories is not None:
            response["store"] = keep(self._histories, self._given, response)
        return response | self._report()

    def _take_logprobs(self) -> list[Json]:
        """A text has those of every token up to its end, as in chat completions."""
        taken, self._unsent_logprobs = self._unsent_logprobs, []
        self._part_logprobs += taken
        return taken

    def _place(self, part: ReplyPart) -> Json:
        place = {"item_id": self._item_ids[part.index], "output_index": part.index}
        return place if part.kind == "call" else place | {"content_index": 0}

    def _content(self, part: ReplyPart) -> Json:
        if part.kind == "thought":
            return {"type": "reasoning_text", "text": part.text}
        return {"type": "output_text", "text": part.text, "annotations": [], "logprobs": list(self._part_logprobs)}

    def _item(self, part: ReplyPart, status: str, content: list[Json]) -> Json:
        item = {"id": self._item_ids[part.index], "status": status, "type": self._type(part)}
        if part.kind == "call":
            return item | {"call_id": part.call_id} | self._call(part)
        if part.kind == "thought":
            return item | {"summary": [], "content": content}
        return item | {"role": "assistant", "content": content}

    def _type(self, part: ReplyPart) -> str:
        return "custom_tool_call" if part.name in self._tools.custom else _ITEM_TYPES[part.kind]

    def _call(self, part: ReplyPart) -> Json:
        key = "input" if part.name in self._tools.custom else "arguments"
        return self._tools.addresses[part.name] | {key: part.text}


def _controls(served: Served, fields: Fields) -> ParamsBuilder:
    builder = ParamsBuilder(fields, served.defaults)
    builder.spellings |= {"prompt": "input", "messages": "input"}
    builder.take(fields, "max_output_tokens", "max_tokens")
    included = fields.get("include", lambda name, value: checks.texts(name, value, 100), ())
    if "message.output_text.logprobs" in included or fields.given.get("top_logprobs"):
        builder.values.setdefault("logprobs", True)
    builder.read_logprobs_switch(fields)
    text = fields.nested("text", ("format", "verbosity"))
    checks.one_of("text.verbosity", text.given.get("verbosity", "medium"), ("low", "medium", "high"))
    if "format" in text.given:
        form = text.nested("format", ("type", "name", "description", "schema", "strict"))
        kind = checks.one_of("text.format.type", form.given.get("type"), ("text", "json_object", "json_schema"))
        if kind == "json_schema":
            form.required("schema", json_object)
        if kind != "text":
            builder.set("guided_json", form.given.get("schema", {"type": "object"}), "text.format")
    return builder
