"""A Python type's JSON schema: pydantic's, with the conditions that its validation has and its schemas leave out."""

import json
import re
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.errors import PydanticUndefinedAnnotation, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from logitry.contract.errors import InvalidRequest
from logitry.contract.limits import MAX_DIGITS

Json = dict[str, Any]

_POSITIVE = f"[1-9][0-9]{{0,{MAX_DIGITS - 1}}}"
_KEY_PATTERNS = {
    "integer": f"^(0|-?{_POSITIVE})$",
    "number": rf"^-?(0|{_POSITIVE})(\.[0-9]{{1,{MAX_DIGITS}}})?$",
    "boolean": "^(true|false)$",
}


def described(name: str, value: Any) -> tuple[Json, TypeAdapter[Any] | None]:
    """The schema, and the adapter that validates its values."""
    kind = type(value) if isinstance(value, BaseModel) else value
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
    try:
        if hasattr(kind, "model_json_schema") and not is_model:
            return kind.model_json_schema(), None
        adapter = kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)
        if is_model and kind.model_json_schema.__qualname__ != BaseModel.model_json_schema.__qualname__:
            return kind.model_json_schema(), adapter
        return adapter.json_schema(schema_generator=_Generator), adapter
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InvalidRequest(f"{name} is neither a JSON schema nor a type that has one: {cause}", name) from None


class _Generator(GenerateJsonSchema):
    def datetime_schema(self, schema: Any) -> Json:
        is_naive = schema.get("tz_constraint") == "naive"
        return super().datetime_schema(schema) | ({"format": "local-date-time"} if is_naive else {})

    def decimal_schema(self, schema: Any) -> Json:
        """Only a number can have bounds, and only a string can have its digits counted."""
        number = super().decimal_schema(schema)["anyOf"][0]
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if schema.keys() & {"gt", "ge", "lt", "le", "multiple_of"}:
            if digits is not None and places is not None:
                limit = 10 ** (digits - places)
                number = {"allOf": [number], "exclusiveMinimum": -limit, "exclusiveMaximum": limit}
            return dict(number) if places is None else {"allOf": [number], "multipleOf": 10**-places}
        if digits is None and places is None:
            return {"anyOf": [number, {"type": "string", "pattern": f"^-?{_decimal(None, None)}$"}]}
        forms = [_decimal(digits, places)] if places is not None else [_decimal(digits, n) for n in range(digits + 1)]
        return {"type": "string", "pattern": f"^-?({'|'.join(forms)})$"}

    def url_schema(self, schema: Any) -> Json:
        return super().url_schema(schema) | _url_start(schema)

    def multi_host_url_schema(self, schema: Any) -> Json:
        return super().multi_host_url_schema(schema) | _url_start(schema)

    def dict_schema(self, schema: Any) -> Json:
        described = super().dict_schema(schema)
        if "keys_schema" not in schema:
            return described
        keys = self.generate_inner(schema["keys_schema"])
        keys = self.resolve_ref_schema(keys)
        if "enum" in keys or "const" in keys:
            values = keys.get("enum", [keys.get("const")])
            described["propertyNames"] = {"enum": [key if isinstance(key, str) else json.dumps(key) for key in values]}
        elif keys.get("type") in _KEY_PATTERNS:
            described["propertyNames"] = {"pattern": _KEY_PATTERNS[keys["type"]]}
        elif "patternProperties" in described:
            described["additionalProperties"] = False
        return described


def _decimal(digits: int | None, places: int | None) -> str:
    whole = "0" if digits is not None and digits == places else f"(0|{_POSITIVE})"
    if digits is not None and digits > (places or 0):
        whole = f"(0|[1-9][0-9]{{0,{digits - (places or 0) - 1}}})"
    return whole if places == 0 else rf"{whole}(\.[0-9]{{1,{places or MAX_DIGITS}}})?"


def _url_start(schema: Any) -> Json:
    schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
    host = "" if schemes == "file" else "[^/]"
    return {"pattern": f"^({schemes or '[^:]+'})://{host}"} if schemes or schema.get("host_required") else {}
