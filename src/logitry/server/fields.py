"""The fields of a request's body, and the controls that they spell."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.contract.params import SamplingParams

_CONTROLS = tuple(field.name for field in dataclasses.fields(SamplingParams))
_BOOKKEEPING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
)
GENERATION_FIELDS = frozenset(
    {*_CONTROLS, *_BOOKKEEPING, "model", "stream", "stream_options", "return_token_ids", "add_special_tokens"}
    | {"use_beam_search", "structured_outputs", "response_format"}
)
_ANY_OBJECT = {"type": "object"}


class Fields:
    """A JSON object whose keys are all known. `null` means unset."""

    def __init__(self, name: str, value: Any, known: Collection[str]) -> None:
        """`name` is the object's place in the body, and is empty for the body itself."""
        self._prefix = name and f"{name}."
        self.given = {key: item for key, item in json_object(name, value).items() if item is not None}
        for key in self.given:
            if key not in known:
                raise unknown_name("field", self._prefix + key, [self._prefix + each for each in known])

    def get(self, key: str, check: Callable[[str, Any], Any], default: Any = None) -> Any:
        return check(self._prefix + key, self.given[key]) if key in self.given else default

    def required(self, key: str, check: Callable[[str, Any], Any]) -> Any:
        if key not in self.given:
            raise InvalidRequest(f"{self._prefix}{key} is required", self._prefix + key)
        return self.get(key, check)

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.get(key, checks.boolean, default))

    def nested(self, key: str, known: Collection[str]) -> "Fields":
        return Fields(self._prefix + key, self.given.get(key, {}), known)


def json_object(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidRequest(f"{name or 'the request'} must be a JSON object", name or None)
    return value


class ParamsBuilder:
    """The keywords of a SamplingParams, gathered from their several spellings."""

    def __init__(self, fields: Fields) -> None:
        self.values = {name: fields.given[name] for name in _CONTROLS if name in fields.given}
        self.spellings: dict[str, str] = {}
        self._read_beam_search(fields)
        self._read_structured_outputs(fields)
        self._read_response_format(fields)

    def set(self, name: str, value: Any, spelling: str) -> None:
        if name in self.values and self.values[name] != value:
            raise InvalidRequest(f"{spelling} conflicts with {self.spellings.get(name, name)}", spelling)
        self.values[name] = value
        self.spellings[name] = spelling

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
            raise InvalidRequest(named, spelling) from None

    def _read_beam_search(self, fields: Fields) -> None:
        wanted = fields.get("use_beam_search", checks.boolean)
        if wanted is False and "beam_width" in self.values:
            raise InvalidRequest("use_beam_search is false, but beam_width is set", "use_beam_search")
        if wanted:
            self.values.setdefault("beam_width", self.values.get("best_of", self.values.get("n", 1)))

    def _read_structured_outputs(self, fields: Fields) -> None:
        kinds = ("regex", "json", "choice", "grammar")
        structured = fields.nested("structured_outputs", (*kinds, "json_object"))
        for kind in kinds:
            if kind in structured.given:
                self.set(f"guided_{kind}", structured.given[kind], f"structured_outputs.{kind}")
        if structured.flag("json_object"):
            self.set("guided_json", _ANY_OBJECT, "structured_outputs.json_object")

    def _read_response_format(self, fields: Fields) -> None:
        if "response_format" not in fields.given:
            return
        wanted = fields.nested("response_format", ("type", "json_schema"))
        kind = checks.one_of("response_format.type", wanted.given.get("type"), ("text", "json_object", "json_schema"))
        if (kind == "json_schema") != ("json_schema" in wanted.given):
            message = 'response_format takes json_schema when its type is "json_schema", and only then'
            raise InvalidRequest(message, "response_format.json_schema")
        if kind != "text":
            described = wanted.nested("json_schema", ("name", "description", "schema", "strict"))
            self.set("guided_json", described.given.get("schema", _ANY_OBJECT), "response_format")
