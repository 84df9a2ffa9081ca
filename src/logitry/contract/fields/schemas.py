"""The values of `guided_json`, as JSON text, so that a later change to the caller's dict cannot reach the request."""

import json
import pickle
from typing import Any, Self

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest


class TypeSchema(str):
    """The text of a Python type's schema, which remembers how to validate a value of that type."""

    adapter: Any

    def __new__(cls, text: str, adapter: Any) -> Self:
        schema = super().__new__(cls, text)
        schema.adapter = adapter
        return schema

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[str, Any]]:
        """A type that pickle cannot name, such as a local class, stays behind."""
        try:
            pickle.dumps(self.adapter)
        except (pickle.PicklingError, AttributeError, TypeError):
            return TypeSchema, (str(self), None)
        return TypeSchema, (str(self), self.adapter)


def parsed_under(schema: str, text: str) -> Any:
    """None if the text is rejected, as by one of a type's own validators, which no schema shows."""
    try:
        if isinstance(schema, TypeSchema):
            return schema.adapter and schema.adapter.validate_json(text)
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def schema_text(name: str, value: Any) -> str:
    if isinstance(value, TypeSchema):
        return value
    schema, adapter = value, None
    if not isinstance(value, str | dict | list | int | float | bytes):
        from logitry.contract.fields.python_types import described  # pydantic is slow to import

        schema, adapter = described(name, value)
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidRequest(f"{name} is not a JSON schema: {error}", name) from None
    if not isinstance(schema, dict):
        raise checks.refusal(name, "a JSON schema: a dict, its JSON text or a type", schema)
    return checks.text(name, text if adapter is None else TypeSchema(text, adapter))
