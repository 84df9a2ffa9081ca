"""Which row of a CSV or TSV file is its header, and what delimits its cells.

The header is the first row that has the wanted columns, and only a title may stand above it.
"""

import csv
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from logitry.contract.errors import LogitryError
from logitry.tables.table import Format, folded, format_of

_DELIMITER_HINT = re.compile(r'"?sep=."?\s*')  # a first line for Excel


class Header(NamedTuple):
    """A row, as it would be read if it were the header."""

    names: list[str]  # up to the last that is not empty
    cells: int
    end: int  # the number of its last line
    delimiter: str
    is_spaced: bool  # as prose is, with a space after each delimiter
    follows_blank: bool


def find_header(path: Path, top: list[str], wanted: Sequence[str]) -> Header:
    """Among the file's `top` lines. If no row has the wanted columns, the likeliest, for a message to list."""
    delimiters = "\t,;|" if format_of(path) is Format.TSV else ",;\t|"
    rows = [row for delimiter in delimiters for row in _below_a_title(list(_rows(top, delimiter)))]
    rows.sort(key=lambda row: (row.end, -len(row.names), -row.cells))
    named = [row for row in rows if set(map(folded, wanted)) <= set(map(folded, row.names))]
    first, *others = named or rows or [Header([], 0, 0, ",", False, False)]
    if len(first.names) != 1:
        return first
    # A title may look like the header of one column, but a spreadsheet pads it to the table's width.
    line = top[first.end - 1]
    wider = (row for row in others if len(row.names) > 1)
    wide = next((row for row in wider if row.delimiter in line or not row.is_spaced), None)
    if wide and named and not wide.follows_blank and wide.delimiter not in line:
        raise LogitryError(
            f"{path}: line {first.end} could be a title, or the header of a single column. If it is a title, put a "
            f"blank row below it; if not, put the cells that hold {wide.delimiter!r} in quotes"
        )
    return wide or first


def _below_a_title(rows: list[Header]) -> Iterator[Header]:
    """The first row, and those below a title that are no wider than most rows."""
    yield from rows[:1]
    usual = statistics.median_low([row.cells for row in rows[1:]] or [0])
    for place, row in enumerate(rows[1:-1], 1):
        if len(row.names) <= usual and all(_is_title(each, row) for each in rows[:place]):
            yield row


def _is_title(row: Header, header: Header) -> bool:
    """It is narrower than the table, or is prose that a # or a blank row sets off."""
    is_set_off = header.follows_blank or row.names[0].startswith("# ")
    return len(row.names) < len(header.names) or (row.is_spaced and is_set_off)


def _rows(lines: list[str], delimiter: str) -> Iterator[Header]:
    reader, follows_blank = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), False
    for cells in reader:
        names = [cell.strip() for cell in cells]
        while names and not names[-1]:
            names.pop()
        if names and not _DELIMITER_HINT.fullmatch(lines[reader.line_num - 1]):
            is_spaced = lines[reader.line_num - 1].count(f"{delimiter} ") >= len(names) - 1
            yield Header(names, len(cells), reader.line_num, delimiter, is_spaced, follows_blank)
        follows_blank = not names
