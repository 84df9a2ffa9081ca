"""The objects of a request's body, whose keys are checked by name."""

from collections.abc import Callable, Collection
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, unknown_name

Json = dict[str, Any]


class Fields:
    """A JSON object whose keys are all known. `null` means unset."""

    def __init__(self, name: str, value: Any, known: Collection[str]) -> None:
        """`name` is the object's place in the body, and is empty for the body itself."""
        self.name = name
        self._prefix = name and f"{name}."
        self.given = {key: item for key, item in json_object(name, value).items() if item is not None}
        for key in self.given:
            if key not in known:
                raise unknown_name("field", key, known, self._prefix)

    def get(self, key: str, check: Callable[[str, Any], Any], default: Any = None) -> Any:
        return check(self._prefix + key, self.given[key]) if key in self.given else default

    def required(self, key: str, check: Callable[[str, Any], Any] | None = None) -> Any:
        """With no `check`, whatever takes the value must check it."""
        if key not in self.given:
            raise InvalidRequest(f"{self._prefix}{key} is required", self._prefix + key)
        return self.get(key, check) if check else self.given[key]

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.get(key, checks.boolean, default))

    def only(self, key: str, honoured: Any) -> None:
        """For a field of which we can honour one value."""
        checks.one_of(self._prefix + key, self.given.get(key, honoured), (honoured,))

    def refuse(self, keys: Collection[str]) -> None:
        for key in keys:
            if key in self.given:
                raise InvalidRequest(f"{self._prefix}{key} is not supported", self._prefix + key)

    def nested(self, key: str, known: Collection[str]) -> "Fields":
        return Fields(self._prefix + key, self.given.get(key, {}), known)


def json_object(name: str, value: Any) -> Json:
    if not isinstance(value, dict):
        raise InvalidRequest(f"{name or 'the request'} must be a JSON object", name or None)
    return value
