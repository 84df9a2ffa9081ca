"""JSONL: an object a line, whose keys are the columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic_core

from logitry.tables.table import Row, Table, text_lines


class JsonTable(Table):
    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.columns = list({key: None for _, found in self._objects() for key in found or ()})

    def rows(self) -> Iterator[Row]:
        for number, found in self._objects():
            problem, found = "it is not a JSON object" if found is None else None, found or {}
            absent = frozenset(place for place, name in enumerate(self.columns) if name not in found)
            yield Row(number, list(map(found.get, self.columns)), problem, absent)

    def _objects(self) -> Iterator[tuple[int, dict[str, Any] | None]]:
        for number, line in enumerate(text_lines(self.path, self.encoding), 1):
            if line.strip():
                value = json_value(line)
                yield number, value if isinstance(value, dict) else None


def json_value(line: str) -> Any:
    """None if it is not JSON."""
    try:
        return pydantic_core.from_json(line.removeprefix("\ufeff"))  # files joined by cat have a mark each
    except ValueError:
        return None
