"""A chat request's tools: how the model writes a call, and the grammar that holds it to a schema."""

import json
import re
from functools import cached_property
from typing import Any

from logitry.api.runtime import Runtime
from logitry.constraints.schema import embedded
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import CONSTRAINT_FIELDS
from logitry.server import limits
from logitry.server.fields import ParamsBuilder
from logitry.server.json_fields import Fields, json_object
from logitry.server.tool_parser import CLOSING_TAG, OPENING_TAG, CallParser

_LLAMA_CALL = re.compile(r'"parameters\\?":')
_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_NO_ARGUMENTS = {"properties": {}, "additionalProperties": False}


class Tools:
    def __init__(self, runtime: Runtime, fields: Fields) -> None:
        self._runtime = runtime
        self.listed = checks.listed("tools", fields.given.get("tools", []), limits.MAX_TOOLS)
        functions = _functions(self.listed)
        choice = fields.given.get("tool_choice", "auto")
        if isinstance(choice, dict):
            name = _chosen_name(fields.nested("tool_choice", ("type", "function")))
            if name not in functions:
                raise InvalidRequest(f"tool_choice names {name[:128]!r}, which is not in tools", "tool_choice")
            functions = {name: functions[name]}
        elif checks.one_of("tool_choice", choice, ("none", "auto", "required")) == "required" and not functions:
            raise InvalidRequest('tool_choice is "required", but there are no tools', "tool_choice")
        self.callable = {} if choice == "none" else functions
        self._optional = choice == "auto"
        self._several = fields.flag("parallel_tool_calls", True) and not isinstance(choice, dict)
        template = runtime.chat_template
        self.template = (template.tool_source if self.listed else template.source) or ""
        self._tagged = OPENING_TAG in self.template
        self._llama = not self._tagged and _LLAMA_CALL.search(self.template) is not None

    def instructions(self) -> str:
        """For a model whose template has no place for tools."""
        listing = "\n".join(json.dumps(function, ensure_ascii=False) for function in self.callable.values())
        return f'You have these tools:\n{listing}\nCall one by writing {{"name": ..., "arguments": {{...}}}}.'

    def parser(self) -> CallParser:
        return CallParser(self.callable, self._tagged, self._several)

    def constrain(self, builder: ParamsBuilder) -> None:
        if not self.callable:
            return
        if self._optional and not (self._tagged or self._llama):
            raise InvalidRequest(
                'tool_choice "auto", the default, needs a chat template with <tool_call> tags or JSON calls as in '
                'Llama 3, and this one has neither: use "required", "none" or a named tool',
                "tool_choice",
            )
        for name in CONSTRAINT_FIELDS:
            if name in builder.values:
                spelling = builder.spellings.get(name, name)
                raise InvalidRequest(f'{spelling} cannot go with tools, unless tool_choice is "none"', spelling)
        if self._tagged and self._special_tags:
            builder.set("skip_special_tokens", False, "tools")
        if not self._optional or any(function.get("strict") for function in self.callable.values()):
            builder.set("guided_grammar", self._grammar(builder), "tools")
        elif self._tagged and not self._several:
            stop = builder.values.get("stop", [])
            builder.values["stop"] = [*([stop] if isinstance(stop, str) else checks.listed("stop", stop)), CLOSING_TAG]

    @cached_property
    def _special_tags(self) -> dict[str, int]:
        """The tags that are special tokens, which a text hides and a grammar must name by id."""
        spellings = {tag: self._runtime.tokenize(tag, add_special_tokens=False) for tag in (OPENING_TAG, CLOSING_TAG)}
        special = self._runtime.tokenizer.vocabulary.special_ids
        return {tag: tokens[-1] for tag, tokens in spellings.items() if tokens[-1] in special}

    def _grammar(self, builder: ParamsBuilder) -> str:
        with builder.as_spelt():
            whitespace = builder.layout().guided_whitespace_pattern
        key = "parameters" if self._llama else "arguments"
        heads = [json.dumps(f'{{"name": "{name}", "{key}": ') for name in self.callable]
        rules = ["call: (" + " | ".join(f"{head} arguments_{place}" for place, head in enumerate(heads)) + ') "}"']
        for place, function in enumerate(self.callable.values()):
            enforced = function.get("strict") or not self._optional
            parameters = (function.get("parameters") or _NO_ARGUMENTS) if enforced else {}
            rules.append(embedded(f"arguments_{place}", parameters | {"type": "object"}, True, whitespace, "tools"))
        return "\n".join([self._start_rule(), *rules])

    def _start_rule(self) -> str:
        if not self._tagged:
            return r"start: call | /\s*[^{\s](?s:.*)/" if self._optional else "start: call"
        opening, closing = (
            f"<[{self._special_tags[tag]}]>" if tag in self._special_tags else f'"{tag}"'
            for tag in (OPENING_TAG, CLOSING_TAG)
        )
        more = rf' ("\n" {opening} rest)*' if self._several else ""
        rest = rf'rest: "\n" call "\n" {closing}'
        if not self._optional:
            return f"start: {opening} rest{more}\n{rest}"
        lead = "lead" if OPENING_TAG in self._special_tags else "lead[lazy]"
        return f"start: TEXT | lead rest{more}\n{lead}: TEXT {opening}\nTEXT: /(?s:.*)/\n{rest}"


def _functions(tools: list[Any]) -> dict[str, dict[str, Any]]:
    functions = {}
    for place, given in enumerate(tools):
        where = f"tools[{place}]"
        checks.one_of(f"{where}.type", json_object(where, given).get("type"), ("function",))
        function = Fields(f"{where}.function", given.get("function"), ("name", "description", "parameters", "strict"))
        name = function.required("name", checks.text)
        if not _NAME.fullmatch(name) or name in functions:
            expected = "a name of its own, of at most 128 letters, digits and _-.:/"
            raise checks.refusal(f"{where}.function.name", expected, name)
        function.flag("strict")
        kind = function.get("parameters", json_object, {}).get("type", "object")
        checks.one_of(f"{where}.function.parameters.type", kind, ("object",))
        functions[name] = function.given
    return functions


def _chosen_name(choice: Fields) -> str:
    checks.one_of("tool_choice.type", choice.given.get("type"), ("function",))
    return str(choice.nested("function", ("name",)).required("name", checks.text))
