"""What every format's reader gives."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from logitry.contract.errors import LogitryError

_MOST_LISTED = 30  # columns, in a message


class Format(enum.Enum):
    CSV = ".csv"
    TSV = ".tsv"
    JSONL = ".jsonl"
    PARQUET = ".parquet"


def format_of(path: Path) -> Format | None:
    return next((format_ for format_ in Format if format_.value == path.suffix.lower()), None)


class Row(NamedTuple):
    number: int  # of its first line, or of the row in a file with no lines
    cells: list[Any]  # one for each column
    problem: str | None = None
    absent: frozenset[int] = frozenset()  # the columns that a JSON object has no key for

    def fault(self, table: "Table", needed: list[int]) -> str | None:
        lacking = (f"it has no key {table.columns[column]!r}" for column in needed if column in self.absent)
        return self.problem or next(lacking, None)


class Table(ABC):
    path: Path
    columns: list[str]
    unit = "line"  # what a row's number counts
    encoding = "utf-8"
    delimiter: str | None = None

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """From the start each time, and without the blank ones."""

    def lossy(self) -> "Table":
        """Without unnamed last columns, and without nanoseconds: all that a job's output of format 1 holds."""
        return self

    def column(self, name: str) -> int:
        """Its place. Letter case and surrounding spaces count only where they tell two columns apart."""
        if not self.columns:
            raise LogitryError(f"{self.path} has no columns: it needs a header or, as JSONL, an object on each line")
        exact = [place for place, column in enumerate(self.columns) if column == name]
        places = exact or [place for place, column in enumerate(self.columns) if folded(column) == folded(name)]
        if len(places) != 1:
            count = "several columns" if places else "no column"
            raise LogitryError(f"{self.path} has {count} named {name[:100]!r}: its columns are {self.listing()}")
        return places[0]

    def listing(self) -> str:
        more = ", ..." if len(self.columns) > _MOST_LISTED else ""
        return ", ".join(repr(name[:60]) for name in self.columns[:_MOST_LISTED]) + more


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def as_json(value: Any) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null", bytes_mode="base64", fallback=str)


def as_text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return as_json(cell).decode().removeprefix('"').removesuffix('"')  # a date is written as a string


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """With their ends, which may be LF, CRLF or CR, and without a byte-order mark."""
    number = 0
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        try:
            for line in file:
                line.encode()  # fails on the bytes that did not decode
                yield line if number else line.removeprefix("\ufeff")
                number += 1
        except UnicodeError:
            advice = "Save the file as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
            raise LogitryError(f"{path}, line {number + 1}: it is not {encoding.upper()} text. {advice}") from None
