"""The fields of a request's body, and the controls that they spell."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from logitry.api.defaults import Defaults
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams, draws, with_fields
from logitry.service.bodies.json_fields import Fields, json_object
from logitry.service.bodies.structural_tags import STRUCTURAL_TAG_FIELDS, structural_grammar

CONTROLS = tuple(field.name for field in dataclasses.fields(SamplingParams))
_LAYOUT = ("disable_additional_properties", "guided_whitespace_pattern")
_BOOKKEEPING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_options",
    "prompt_cache_retention",
)
GENERATION_FIELDS = frozenset(
    {*CONTROLS, *_BOOKKEEPING, "model", "stream", "stream_options", "return_token_ids", "add_special_tokens"}
    | {"use_beam_search", "structured_outputs", "response_format", "guided_decoding_backend", "timeout"}
    | {"prompt_cache_key"}
)
_ANY_OBJECT = {"type": "object"}
_STRUCTURED_OUTPUTS = {
    **{kind: f"guided_{kind}" for kind in ("regex", "json", "choice", "grammar", "whitespace_pattern")},
    "disable_additional_properties": "disable_additional_properties",
}
# These choose among vLLM's backends, or ask for the one layout that we have anyway.
_STRUCTURED_WITH_NO_EFFECT = ("disable_fallback", "disable_any_whitespace", "_backend", "_backend_was_auto")
_RESPONSE_FORMATS = {
    "text": (),
    "json_object": ("schema",),
    "json_schema": ("json_schema",),
    "structural_tag": STRUCTURAL_TAG_FIELDS,
}


def cache_salt(fields: Fields) -> str | None:
    """vLLM's field and OpenAI's each separate the caches, alone or together."""
    salts = [fields.get(name, checks.text) for name in ("cache_salt", "prompt_cache_key")]
    return json.dumps(salts) if all(salts) else salts[0] or salts[1]


class ParamsBuilder:
    """The keywords of a SamplingParams, gathered from their several spellings."""

    def __init__(self, fields: Fields, defaults: Mapping[str, Any]) -> None:
        """`defaults` are the server's flags, for the fields that the request leaves out."""
        self.values = {name: fields.given[name] for name in CONTROLS if name in fields.given}
        self.defaults: dict[str, Any] = {}  # the route's, which go above the model's
        self.is_free_text = False  # whatever grammar it has
        self._flags = dict(defaults)
        # Kept apart, since the server's key must not ask for draws, as a request's does.
        self._watermark_key = self._flags.pop("watermark_key", None)
        if self._watermark_key and self.values.get("watermark_key") is not None:
            raise InvalidRequest("watermark_key cannot be set: this server has its own", "watermark_key")
        self.spellings: dict[str, str] = {}
        if "prompt_cache_key" in fields.given:
            self.values["cache_salt"] = cache_salt(fields)
        self._uses_beams = fields.get("use_beam_search", checks.boolean)
        known = (*_STRUCTURED_OUTPUTS, *_STRUCTURED_WITH_NO_EFFECT, "json_object", "structural_tag")
        self._read_structured_outputs(fields.nested("structured_outputs", known))
        self._read_response_format(fields)

    def value(self, name: str) -> Any:
        """As things stand, and apart from the model's own settings."""
        return (self.defaults | self._flags | self.values).get(name)

    def params(self, defaults: Defaults) -> SamplingParams:
        values = self._flags | self.values
        if self._uses_beams:
            counts = {name: values[name] for name in ("best_of", "n") if name in values}
            SamplingParams(**counts)  # a bad one is refused under its own name, and not as the width
            values.setdefault("beam_width", next(iter(counts.values()), defaults.of_model.get("beam_width", 1)))
        elif self._uses_beams is False:
            if "beam_width" in values:
                raise InvalidRequest("use_beam_search is false, but beam_width is set", "use_beam_search")
            self.defaults["beam_width"] = None
        params = defaults.settle(SamplingParams(**values), self.defaults, self.is_free_text)
        is_marked = self._watermark_key and draws(params)
        return with_fields(params, {"watermark_key": self._watermark_key}) if is_marked else params

    def set(self, name: str, value: Any, spelling: str) -> None:
        if name in self.values and self.values[name] != value:
            raise InvalidRequest(f"{spelling} conflicts with {self.spellings.get(name, name)}", spelling)
        self.values[name] = value
        self.spellings[name] = spelling

    def take(self, fields: Fields, spelling: str, name: str) -> None:
        if spelling in fields.given:
            self.set(name, fields.given[spelling], spelling)

    def read_logprobs_switch(self, fields: Fields) -> None:
        """OpenAI has a switch and a count where SamplingParams has a count, and a route may take either."""
        wanted = self.values.get("logprobs", False)
        if isinstance(wanted, bool):
            self.values.pop("logprobs", None)
        if wanted is not False:
            self.take(fields, "top_logprobs", "logprobs")
            self.values.setdefault("logprobs", 0)
        elif fields.given.get("top_logprobs", 0) != 0:
            raise InvalidRequest("top_logprobs needs logprobs to be true", "top_logprobs")

    def layout(self) -> SamplingParams:
        """With only the fields that bear on how a schema is written."""
        values = self._flags | self.values
        return SamplingParams(**{name: values[name] for name in _LAYOUT if name in values})

    @contextlib.contextmanager
    def as_spelt(self) -> Iterator[None]:
        """Make an error name the field that the client wrote."""
        try:
            yield
        except InvalidRequest as error:
            if error.param not in self.spellings:
                raise
            spelling = self.spellings[error.param]
            message = str(error)
            named = message.replace(error.param, spelling, 1) if error.param in message else f"{spelling}: {message}"
            error.args, error.param = (named,), spelling
            raise

    def _read_structured_outputs(self, structured: Fields) -> None:
        for key, name in _STRUCTURED_OUTPUTS.items():
            if key in structured.given:
                self.set(name, structured.given[key], f"structured_outputs.{key}")
        if structured.flag("json_object"):
            self.set("guided_json", _ANY_OBJECT, "structured_outputs.json_object")
        if "structural_tag" in structured.given:
            self._set_structural_tag("structured_outputs.structural_tag", structured.given["structural_tag"])

    def _read_response_format(self, fields: Fields) -> None:
        name = "response_format"
        if name not in fields.given:
            return
        kind = checks.one_of(f"{name}.type", fields.required(name, json_object).get("type"), (*_RESPONSE_FORMATS,))
        wanted = fields.nested(name, ("type", *_RESPONSE_FORMATS[kind]))
        if kind == "structural_tag":
            self._set_structural_tag(name, wanted.given)
        elif kind == "json_schema":
            wanted.required(kind, json_object)
            described = wanted.nested(kind, ("name", "description", "schema", "strict"))
            self.set("guided_json", described.required("schema", json_object), name)
        elif kind == "json_object":
            self.set("guided_json", wanted.given.get("schema", _ANY_OBJECT), name)

    def _set_structural_tag(self, spelling: str, tag: Any) -> None:
        with self.as_spelt():
            layout = self.layout()
        grammar = structural_grammar(
            spelling, tag, layout.disable_additional_properties, layout.guided_whitespace_pattern
        )
        self.set("guided_grammar", grammar, spelling)
