"""CSV and TSV, as spreadsheets and programs save them."""

import copy
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from logitry.contract.errors import LogitryError
from logitry.tables.header import find_header
from logitry.tables.table import Format, Row, Table, format_of, text_lines

_HEADER_LINES = 100  # among which the header is looked for
_NO_DELIMITER = "\x1f"  # in a table of one column, a comma is part of the text
_LINE_END = re.compile(r"\r\n?|\n")


class DelimitedTable(Table):
    def __init__(self, path: Path, wanted: Sequence[str], encoding: str) -> None:
        csv.field_size_limit(2**31 - 1)
        self.path, self.encoding = path, encoding
        self._header = header = find_header(path, list(itertools.islice(self._lines(), _HEADER_LINES)), wanted)
        self.columns = header.names
        self.delimiter = header.delimiter if header.cells > 1 else None
        self._dialect: dict[str, Any] = {
            "delimiter": self.delimiter or _NO_DELIMITER,
            "skipinitialspace": header.is_spaced and len(header.names) > 1,
        }
        is_tsv = self.delimiter == "\t" if self.delimiter else format_of(path) is Format.TSV
        if is_tsv and not self._has_quoting():
            self._dialect["quoting"] = csv.QUOTE_NONE
        if header.cells > len(header.names):
            self.columns = header.names + [""] * self._unnamed_columns()

    def rows(self) -> Iterator[Row]:
        width = len(self.columns)
        for line, cells in self._records():
            if "".join(cells).strip():
                more = ", ".join(map(repr, filter(None, cells[width:])))
                problem = f"it has {len(cells)} cells for {width} columns, so no place for {more}" if more else None
                yield Row(line, cells[:width] + [""] * (width - len(cells)), problem)

    def lossy(self) -> Table:
        named = copy.copy(self)
        named.columns = self._header.names
        return named

    def _lines(self) -> Iterator[str]:
        return text_lines(self.path, self.encoding)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Those below the header, each with the number of its first line."""
        skipped = self._header.end
        reader = csv.reader(itertools.islice(self._lines(), skipped, None), strict=True, **self._dialect)
        line = skipped + 1
        try:
            for cells in reader:
                yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error:
            advice = "a cell that begins with a quote must end with one, and have each quote inside it doubled"
            raise _BadQuoting(f"{self.path}, line {line}: {advice}") from None

    def _has_quoting(self) -> bool:
        """In plain TSV a quote is text. Taken as quoting, it is malformed, or joins lines that are each a whole row."""
        joins_rows, tabs = set(), len(self.columns) - 1
        try:
            for _, cells in self._records():
                first, *others = _LINE_END.split("\t".join(cells))
                if others:
                    joins_rows.add(min(first.count("\t"), others[-1].count("\t")) >= tabs > 0)
        except _BadQuoting:
            return False
        return joins_rows != {True}

    def _unnamed_columns(self) -> int:
        """Of the header's empty last cells, up to the last that has a value below it."""
        unnamed = slice(len(self._header.names), self._header.cells)
        filled = (place for _, cells in self._records() for place, cell in enumerate(cells[unnamed], 1) if cell)
        return max(filled, default=0)


class _BadQuoting(LogitryError):
    pass
