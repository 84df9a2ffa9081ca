"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from logitry.contract.errors import LogitryError
from logitry.tables.table import Format, Row, Table, folded, format_of, text_lines

_HEADER_LINES = 30  # among which the header is looked for
_NO_DELIMITER = "\x1f"  # in a table of one column, a comma is part of the text


class _Header(NamedTuple):
    names: list[str]
    lines: int  # up to its end
    dialect: dict[str, Any]


class DelimitedTable(Table):
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        csv.field_size_limit(2**31 - 1)
        self.path = path
        top = list(itertools.islice(text_lines(path), _HEADER_LINES))
        delimiters = "\t,;|" if format_of(path) is Format.TSV else ",;\t|"
        headers = [header for delimiter in delimiters for header in _possible_headers(top, delimiter)]
        self._header = min(headers, key=lambda header: _unlikeness(header, wanted), default=_Header([], 0, {}))
        self.columns = self._header.names
        if len(self.columns) == 1 and self._header.dialect["delimiter"] not in top[self._header.lines - 1]:
            self._header.dialect["delimiter"] = _NO_DELIMITER

    def rows(self) -> Iterator[Row]:
        _, skipped, dialect = self._header
        reader = csv.reader(itertools.islice(text_lines(self.path), skipped, None), strict=True, **dialect)
        width, line = len(self.columns), skipped + 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    problem = f"it has {len(cells)} cells for {width} columns" if "".join(cells[width:]) else None
                    yield Row(line, cells[:width] + [""] * (width - len(cells)), problem)
                line = skipped + reader.line_num + 1
        except csv.Error:
            advice = "a cell that begins with a quote must end with one, and have each quote inside it doubled"
            raise LogitryError(f"{self.path}, line {line}: {advice}") from None


def _possible_headers(lines: list[str], delimiter: str) -> Iterator[_Header]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        names = [cell.strip() for cell in cells]
        while names and not names[-1]:
            names.pop()
        if names:
            is_spaced = 0 < lines[reader.line_num - 1].count(f"{delimiter} ") >= len(names) - 1
            yield _Header(names, reader.line_num, {"delimiter": delimiter, "skipinitialspace": is_spaced})


def _unlikeness(header: _Header, wanted: Sequence[str]) -> tuple[int, bool, int, int]:
    """The header is the first row with most of the wanted names. A title has one cell."""
    names = {folded(name) for name in header.names if name}
    return len(set(map(folded, wanted)) - names), len(names) == 1, header.lines, -len(names)
