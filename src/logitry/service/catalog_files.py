"""The files of --catalog flags: an item a line, or a table."""

import array
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.tables import Format, Table, as_text, format_of, open_table
from logitry.tables.json_lines import json_value
from logitry.tables.table import text_lines

Roles = Sequence[tuple[str, str]]  # "text", "id" or "tags", each with its column's name


class CatalogFile(NamedTuple):
    items: list[Any] | np.ndarray
    ids: list[Any] | None
    tags: list[tuple[str, ...]] | None
    line_numbers: "array.array[int]"


def read_catalog(name: str, path: Path, roles: Roles, encoding: str = "utf-8") -> CatalogFile:
    """Empty rows are not items."""
    try:
        is_table = roles or _is_table(path, encoding)
        found = _from_table(name, path, roles, encoding) if is_table else _from_lines(path, encoding)
    except OSError as error:
        raise InvalidRequest(f"cannot read the catalog {path}: {error.strerror}", "catalog") from None
    except LogitryError as error:
        raise InvalidRequest(f"catalog {error}", "catalog") from None
    if not found.line_numbers:
        raise InvalidRequest(f"catalog {path} has no items", "catalog")
    return found


def _is_table(path: Path, encoding: str) -> bool:
    if format_of(path) is Format.JSONL:
        return next(filter(None, map(str.strip, text_lines(path, encoding))), "").startswith("{")
    return format_of(path) is not None


def _from_table(name: str, path: Path, roles: Roles, encoding: str) -> CatalogFile:
    table = open_table(path, [column for _, column in roles], encoding)
    places = [(role, table.column(column)) for role, column in roles] or _only_column(name, table)
    [text], id_, tags = ([place for role, place in places if role == wanted] for wanted in ("text", "id", "tags"))
    items, ids, tagged, numbers = [], [], [], array.array("q")
    known_tags: dict[tuple[str, ...], tuple[str, ...]] = {}  # most rows have another's, and can share it
    for row in table.rows():
        empty = (f"its {table.columns[place]!r} is empty" for place in [text, *id_] if not _bare(row.cells[place]))
        if fault := row.problem or next(empty, None):
            raise LogitryError(f"{path}, {table.unit} {row.number}: {fault}")
        item, found = row.cells[text], tuple(tag for place in tags for tag in _tags(row.cells[place]))
        items.append(item if isinstance(item, list) else as_text(item).rstrip())
        ids += [_id(row.cells[place]) for place in id_]
        tagged.append(known_tags.setdefault(found, found))
        numbers.append(row.number)
    return CatalogFile(items, ids if id_ else None, tagged if tags else None, numbers)


def _only_column(name: str, table: Table) -> list[tuple[str, int]]:
    if len(table.columns) > 1:
        advice = f"say which to use, as in --catalog-columns {name}=text:COLUMN,id:COLUMN,tags:COLUMN"
        raise LogitryError(f"{table.path} has the columns {table.listing()}: {advice}")
    if table.columns:
        logging.getLogger("logitry").warning("catalog %s: the items are its column %s", table.path, table.listing())
    return [("text", 0)]


def _bare(cell: Any) -> str:
    return as_text(cell).strip()


def _id(cell: Any) -> str | int:
    """A data frame turns its integers into floats."""
    return int(cell) if type(cell) is int or (type(cell) is float and cell.is_integer()) else _bare(cell)


def _tags(cell: Any) -> Iterator[str]:
    """A text may be a list, or one name with a comma in it, so it counts as both."""
    texts = map(_bare, cell if isinstance(cell, list) else [cell, *re.split("[,;|]", as_text(cell))])
    return filter(None, dict.fromkeys(texts))


def _from_lines(path: Path, encoding: str) -> CatalogFile:
    numbers, is_json = array.array("q"), format_of(path) is Format.JSONL
    items: list[Any] = []
    # Lists of ids are packed for as long as all have one length: as Python objects they are ten times the size.
    packed, width = array.array("i"), 0
    for number, line in enumerate(text_lines(path, encoding), 1):
        if not line.strip():
            continue
        item = json_value(line) if is_json else line.rstrip(" \t\r\n")  # leading spaces change the tokens, so they stay
        if not isinstance(item, str | list):
            raise LogitryError(f"{path}, line {number}: it is neither a JSON string nor a list of token ids")
        numbers.append(number)
        if not items and _packs(item, width):
            packed.extend(item)  # type: ignore[arg-type]
            width = len(item)
            continue
        if not items and width:
            items = np.reshape(packed, (-1, width)).tolist()
        items.append(item)
    return CatalogFile(items or np.frombuffer(packed, np.intc).reshape(-1, width or 1), None, None, numbers)


def _packs(item: Any, width: int) -> bool:
    is_ids = isinstance(item, list) and all(type(token) is int and 0 <= token < 2**31 for token in item)
    return is_ids and len(item) == (width or len(item)) > 0
