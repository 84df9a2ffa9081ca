"""The ids of a catalogue's items, and a filter over them."""

import hashlib
import json
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from logitry.contract import checks, limits
from logitry.contract.errors import InvalidRequest, unknown_name

ItemId = str | int

_FILTER_KEYS = ("tags", "exclude_ids", "ids")


def item_ids(name: str, value: Any) -> list[ItemId]:
    ids = checks.listed(name, value)
    kinds = set(map(type, ids))
    for kind in kinds:
        if kind is bool or not issubclass(kind, str | numbers.Integral):
            raise checks.refusal(name, "made of strings and integers", next(id_ for id_ in ids if type(id_) is kind))
    if kinds - {str, int}:
        ids = [str(id_) if isinstance(id_, str) else int(id_) for id_ in ids]
    checks.text(name, "".join(id_ for id_ in ids if type(id_) is str))
    if (largest := max((abs(id_) for id_ in ids if type(id_) is int), default=0)) >= 2**64:
        raise checks.refusal(name, "made of integers of at most 64 bits", largest)
    return ids


def id_keys(ids: Iterable[ItemId]) -> Iterator[str]:
    """7 and "7" are one id, since a CSV file cannot tell them apart."""
    return map(str, ids)


class CatalogFilter(Mapping[str, Any]):
    """An immutable, checked filter. Those that pass the same items by the same keys have equal digests."""

    def __init__(self, given: Any, param: str = "catalog_filter") -> None:
        if not isinstance(given, Mapping):
            raise checks.refusal(param, f"an object with any of {', '.join(_FILTER_KEYS)}", given)
        try:
            self._lists = {key: _checked(param, key, value) for key, value in given.items() if value is not None}
        except InvalidRequest as error:
            raise InvalidRequest(str(error), param) from None
        self.param = param
        self.tags: tuple[str, ...] = self._lists.get("tags", ())
        self.exclude_ids: tuple[ItemId, ...] = self._lists.get("exclude_ids", ())
        self.ids: tuple[ItemId, ...] | None = self._lists.get("ids")
        content = [
            None if part is None else sorted({*id_keys(part)}) for part in (self.tags, self.exclude_ids, self.ids)
        ]
        self.digest = hashlib.sha256(json.dumps(content).encode()).digest()

    def __getitem__(self, key: str) -> list[Any]:
        return list(self._lists[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._lists)

    def __len__(self) -> int:
        return len(self._lists)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return repr(dict(self))


def _checked(param: str, key: Any, value: Any) -> tuple[Any, ...]:
    if key not in _FILTER_KEYS:
        raise unknown_name(f"{param} key", str(key), _FILTER_KEYS)
    name = f"{param}.{key}"
    return checks.texts(name, value, limits.MAX_FILTER_TAGS) if key == "tags" else tuple(item_ids(name, value))
