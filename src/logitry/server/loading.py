"""Loading a model together with the catalogue files of its --catalog flags."""

import array
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

from logitry.api.runtime import Runtime
from logitry.contract.errors import InvalidRequest
from logitry.server.options import ModelOptions

_ITEM_AT_FAULT = re.compile(r"items\[(\d+)\]")


def load_runtime(model: str, options: ModelOptions) -> Runtime:
    files = options.catalog_files()
    catalogs = {name: read_catalog(path) for name, path in files.items()}  # first, since a model is slow to load
    runtime = Runtime(model, options)
    for name, path in files.items():
        items, line_numbers = catalogs.pop(name)
        try:
            runtime.add_catalog(name, items)
        except InvalidRequest as error:
            runtime.close()
            item = _ITEM_AT_FAULT.search(str(error))
            place = f", line {line_numbers[int(item[1])]}" if item else ""
            cause = _ITEM_AT_FAULT.sub("the item", str(error))
            raise InvalidRequest(f"catalog {path}{place}: {cause}", "catalog") from None
    return runtime


def read_catalog(path: Path) -> tuple[list[Any] | np.ndarray, "array.array[int]"]:
    """The items and their line numbers. Empty rows are not items."""
    line_numbers = array.array("q")
    items: list[Any] = []
    # Lists of ids are packed for as long as all have one length: as Python objects they are ten times the size.
    packed, width = array.array("i"), 0
    for number, item in _items(path):
        line_numbers.append(number)
        if not items and _packs(item, width):
            packed.extend(item)
            width = len(item)
            continue
        if not items and width:
            items = np.reshape(packed, (-1, width)).tolist()
        items.append(item)
    if not line_numbers:
        raise InvalidRequest(f"catalog {path} has no items", "catalog")
    return items or np.frombuffer(packed, np.intc).reshape(-1, width), line_numbers


def _packs(item: Any, width: int) -> bool:
    is_ids = isinstance(item, list) and all(type(token) is int and 0 <= token < 2**31 for token in item)
    return is_ids and len(item) == (width or len(item)) > 0


def _items(path: Path) -> Iterator[tuple[int, Any]]:
    is_json = path.suffix.lower() == ".jsonl"
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    yield number, _item(line, is_json)
                except ValueError as error:
                    cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
                    raise InvalidRequest(f"catalog {path}, line {number}: {cause}", "catalog") from None
    except OSError as error:
        raise InvalidRequest(f"cannot read the catalog {path}: {error.strerror}", "catalog") from None


def _item(line: str, is_json: bool) -> Any:
    data = line.encode()  # fails on the bytes that did not decode
    if not is_json:
        return line.rstrip(" \t\n")  # leading spaces stay, since they change the tokens
    try:
        item = pydantic_core.from_json(data)
    except ValueError:
        item = None
    if not isinstance(item, str | list):
        raise ValueError("it is neither a JSON string nor a list of token ids")
    return item
