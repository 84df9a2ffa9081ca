"""Parquet, which needs the `parquet` extra."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from logitry.contract.errors import LogitryError
from logitry.tables.table import Row, Table, as_text

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise LogitryError("Parquet files need pyarrow: pip install 'logitry[parquet]'") from None

_BATCH_ROWS = 4096
_SCALARS = {(bool,): pa.bool_(), (int,): pa.int64(), (float,): pa.float64(), (float, int): pa.float64()}


class ParquetTable(Table):
    unit = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.schema = file.schema_arrow
        self.columns = self.schema.names

    def rows(self) -> Iterator[Row]:
        with self._opened() as file:
            batches = file.iter_batches(_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
            yield from (Row(number, list(cells)) for number, cells in enumerate(rows, 1))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with self.path.open("rb") as source:
                yield pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        except pa.ArrowException as error:
            raise LogitryError(f"cannot read {self.path} as Parquet: {error}") from None


class ParquetColumns:
    """The types in which a table's columns are written. One that has no single plain type is written as text."""

    def __init__(self, table: Table) -> None:
        if isinstance(table, ParquetTable):
            self._types = table.schema.types
            return
        seen: list[set[type]] = [set() for _ in table.columns]
        for row in table.rows():
            for kinds, cell in zip(seen, row.cells, strict=True):
                kinds.add(str if type(cell) is int and abs(cell) > 2**53 else type(cell))
        self._types = [_SCALARS.get(tuple(sorted(kinds - {type(None)}, key=str)), pa.string()) for kinds in seen]

    def stored(self, cells: Sequence[Any]) -> list[Any]:
        """As they will be read back."""
        return [_converted(cell, kind) for cell, kind in zip(cells, self._types, strict=True)]

    def write(self, path: Path, names: list[str], added: list[type], rows: Iterable[Sequence[Any]]) -> None:
        """Each row has its stored cells, and then one for each of the `added` types."""
        types = self._types + [_SCALARS.get((kind,), pa.string()) for kind in added]
        schema, rows = pa.schema(zip(names, types, strict=True)), iter(rows)
        with pq.ParquetWriter(path, schema) as writer:
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))


def _converted(cell: Any, kind: pa.DataType) -> Any:
    if cell is not None and pa.types.is_string(kind):
        return as_text(cell)
    return float(cell) if cell is not None and pa.types.is_float64(kind) else cell
