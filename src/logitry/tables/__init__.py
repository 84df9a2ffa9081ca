"""Tables in CSV, TSV, JSONL and Parquet files, read a row at a time."""

from collections.abc import Sequence
from pathlib import Path

from logitry.contract.errors import LogitryError
from logitry.tables.delimited import DelimitedTable
from logitry.tables.json_lines import JsonTable
from logitry.tables.table import Format, Row, Table, as_text, format_of

__all__ = ["Format", "Row", "Table", "as_text", "format_of", "open_table"]


def open_table(path: Path, wanted: Sequence[str], encoding: str = "utf-8") -> Table:
    """`wanted` names columns that it should have. They tell a header from a title, and a delimiter from text."""
    match format_of(path):
        case Format.CSV | Format.TSV:
            return DelimitedTable(path, wanted, encoding)
        case Format.JSONL:
            return JsonTable(path, encoding)
        case Format.PARQUET:
            from logitry.tables.parquet import ParquetTable

            return ParquetTable(path)
    raise LogitryError(f"{path} is not named as a table: it must end with .csv, .tsv, .jsonl or .parquet")
