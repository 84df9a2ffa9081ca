"""A table job's output. Rows are written in the input's order, so what is done is a beginning of the whole file.

These files are stored data, whose formats docs/batch.md promises.
"""

import csv
import hashlib
import io
import itertools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from logitry.batch.output import lock, without_padding
from logitry.batch.questions import Answer
from logitry.contract.errors import LogitryError
from logitry.tables import Format, Row, Table, as_text, format_of
from logitry.tables.table import as_json, folded

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?(\d+([.,]\d+)*\.?|\.\d+)([eE][+-]?\d+)?%?\s*", re.ASCII)


class TableOutput(ABC):
    """A record is a `_start`, which the input's row decides, and then the answer."""

    def __init__(self, path: Path, table: Table) -> None:
        self.path = self._records_path = path
        self._table = table
        self._names = _distinct(table.columns) + list(Answer._fields)
        self._header = b""
        self.earlier = self.written = self.failed = 0

    def __enter__(self) -> "TableOutput":
        """Keep what an earlier run left, less a half-written last row."""
        self._file = self._records_path.open("a+b")
        try:
            lock(self._file, self.path)
            self._file.truncate(whole_bytes := self._check_earlier())
            self._file.write(b"" if whole_bytes else self._header)
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, row: Row, answer: Answer) -> None:
        self._file.write(self._start(row) + self._rest(answer))
        self._file.flush()
        self.written += 1
        self.failed += answer.error is not None

    def finish(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    @abstractmethod
    def _start(self, row: Row) -> bytes: ...

    @abstractmethod
    def _rest(self, answer: Answer) -> bytes: ...

    def _records(self, file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it is whole."""
        return ((line, line.endswith(b"\n")) for line in file)

    def _check_earlier(self) -> int:
        """The size of the whole records."""
        self._file.seek(0)
        starts = itertools.chain([self._header] * bool(self._header), map(self._start, self._table.rows()))
        no_error, size = self._rest(Answer())[-len(b",\r\n") :], 0
        for padded, is_whole in self._records(self._file):
            if not (record := without_padding(padded)):
                break
            start = next(starts, None)
            if start is None or not (record.startswith(start) or (not is_whole and start.startswith(record))):
                raise self._foreign()
            if is_whole and record != self._header:
                self.earlier += 1
                self.failed += not record.endswith(no_error)
            size += len(record) * is_whole
        return size

    def _foreign(self) -> LogitryError:
        cause = f"its row {self.earlier + 1} was not written for that row of {self._table.path}"
        return LogitryError(f"{self.path} is not this job's output, since {cause}: choose another file")


class _Delimited(TableOutput):
    def __init__(self, path: Path, table: Table) -> None:
        super().__init__(path, table)
        self._delimiter = "\t" if format_of(path) is Format.TSV else ","
        # A spreadsheet's own cells go back as they came.
        self._cell = as_text if format_of(table.path) in (Format.CSV, Format.TSV) else _inert
        self._header = self._line(list(map(self._cell, self._names)))

    def _start(self, row: Row) -> bytes:
        return self._line([*map(self._cell, row.cells), ""]).removesuffix(b"\r\n")

    def _rest(self, answer: Answer) -> bytes:
        return self._line(list(map(_inert, answer)))

    def _line(self, cells: list[str]) -> bytes:
        csv.writer(line := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return line.getvalue().encode()

    def _records(self, file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
        lines, quotes = [], 0
        for line in file:
            lines.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):
                yield b"".join(lines), True
                lines = []
        if lines:
            yield b"".join(lines), False


class _JsonLines(TableOutput):
    def _start(self, row: Row) -> bytes:
        cells = {self._names[place]: cell for place, cell in enumerate(row.cells) if place not in row.absent}
        return as_json(cells).removesuffix(b"}") + b"," * bool(cells)

    def _rest(self, answer: Answer) -> bytes:
        return as_json(answer._asdict()).removeprefix(b"{") + b"\n"


class _Parquet(TableOutput):
    """Parquet cannot be appended to, so the answers wait in a file beside it until the last has come."""

    def __init__(self, path: Path, table: Table) -> None:
        from logitry.tables.parquet import ParquetColumns, ParquetTable

        super().__init__(path, table)
        self._records_path = path.with_name(f"{path.name}.partial")
        self._columns = ParquetColumns(table)
        if path.exists() and path.stat().st_size and not self._records_path.exists():
            self._reopen(ParquetTable(path))

    def finish(self) -> None:
        super().finish()
        self._file.seek(0)
        pairs = zip(self._table.rows(), map(json.loads, self._file), strict=True)
        rows = (self._columns.stored(row.cells) + record[1:] for row, record in pairs)
        unfinished = self.path.with_name(f"{self.path.name}.writing")
        self._columns.write(unfinished, self._names, [str, float, str, str], rows)
        unfinished.replace(self.path)
        self._records_path.unlink()

    def _start(self, row: Row) -> bytes:
        return b'["%s",' % hashlib.sha256(as_json(self._columns.stored(row.cells))).hexdigest()[:16].encode()

    def _rest(self, answer: Answer) -> bytes:
        return as_json(answer).removeprefix(b"[") + b"\n"

    def _reopen(self, finished: Table) -> None:
        """Take the answers back out of a finished file, since the input may have grown."""
        width, rows = len(self._table.columns), self._table.rows()
        if finished.columns != self._names:
            raise self._foreign()
        for done in finished.rows():
            if (row := next(rows, None)) is None or as_json(self._columns.stored(row.cells)) != as_json(
                done.cells[:width]
            ):
                raise self._foreign()
            self.earlier += 1
        self.earlier = 0
        with self._records_path.open("wb") as file:
            for done in finished.rows():
                file.write(
                    self._start(done._replace(cells=done.cells[:width])) + self._rest(Answer(*done.cells[width:]))
                )


def table_output(path: Path, table: Table) -> TableOutput:
    if (format_ := format_of(path)) is None:
        raise LogitryError(f"the output {path} must end with .csv, .tsv, .jsonl or .parquet")
    if format_ is Format.PARQUET:
        return _Parquet(path, table)
    return _JsonLines(path, table) if format_ is Format.JSONL else _Delimited(path, table)


def _distinct(columns: list[str]) -> list[str]:
    """The input's names, changed only where they would repeat an earlier one or one of ours."""
    taken, names = set(Answer._fields), []
    for name in columns:
        tries = itertools.chain([name, f"{name}_input"], (f"{name}_input{number}" for number in itertools.count(2)))
        names.append(next(each for each in tries if each not in taken and folded(each) not in Answer._fields))
        taken.add(names[-1])
    return names


def _inert(cell: Any) -> str:
    """A spreadsheet would run a text that begins like a formula, unless an apostrophe comes first."""
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
