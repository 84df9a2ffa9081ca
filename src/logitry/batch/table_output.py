"""A table job's output. Rows are written in the input's order, so what is done is a beginning of the whole file."""

import contextlib
import enum
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from logitry.batch.layouts import ADDED_BY_TASK, VECTOR, AwaitingParquet, Layout, layout_of, layouts
from logitry.batch.output import beside, lock, replacing, without_padding
from logitry.batch.questions import Answer
from logitry.contract.errors import LogitryError
from logitry.tables import Format, Row, Table, format_of


class Outcome(enum.IntEnum):
    ANSWERED = 0
    FAILED = 1
    CUT_OFF = 2  # a failure too

    @classmethod
    def of(cls, answer: Answer) -> "Outcome":
        if answer.error is None:
            return cls.ANSWERED
        return cls.CUT_OFF if answer.finish_reason == "length" else cls.FAILED


class _Foreign(LogitryError):
    def __init__(self, path: Path, table: Table, rows: int) -> None:
        cause = f"its row {rows + 1} was not written for that row of {table.path}"
        super().__init__(f"{path} is not this job's output, since {cause}: choose another file, or give --overwrite")
        self.rows = rows


class TableOutput:
    """Nothing in it changes before `resume` or `replace`."""

    def __init__(self, path: Path, table: Table, is_ranked: bool, overwrite: bool) -> None:
        if (format_ := format_of(path)) is None:
            raise LogitryError(f"the output {path} must end with .csv, .tsv, .jsonl or .parquet")
        self.path, self._format, self._overwrite = path, format_, overwrite
        self._records_path = beside(path, "partial") if format_ is Format.PARQUET else path
        self._layouts = layouts(format_, table, is_ranked)
        self._layout = self._new_layout = next(self._layouts)
        self._whole_bytes = 0
        self._is_packed = False  # the earlier rows are in a finished Parquet file
        self.outcomes = bytearray()  # of each row that it has

    def __enter__(self) -> "TableOutput":
        with contextlib.ExitStack() as self._files:
            self._file = self._locked(self._records_path)
            self._files.push(self._leave_no_empty_file)
            if not self._overwrite:
                self._is_packed = not _size(self._records_path) and _size(self.path) > 0
                self._read_earlier()
            self._files = self._files.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._files.__exit__(*failure)

    @property
    def table(self) -> Table:
        """The input, as this output holds it."""
        return self._layout.table

    def suit(self, task: str) -> None:
        """Take the columns of a model with this task. It is known only once the model, maybe elsewhere, has loaded."""
        if not self.outcomes and task in ADDED_BY_TASK:
            self._layout = layout_of(self._format, self.table, ADDED_BY_TASK[task])
        if (task == "embed") != (self._layout.added == VECTOR):
            cause = f"has the columns {', '.join(self._layout.added)}, which this model does not fill"
            raise LogitryError(f"{self.path} {cause}: choose another file, or give --overwrite")

    def resume(self) -> None:
        """Keep what an earlier run left, less a half-written last row."""
        if self._is_packed:
            return self.replace([])
        if self._overwrite and self.path != self._records_path:
            self.path.unlink(missing_ok=True)
        self._file.truncate(self._whole_bytes)
        self._file.write(b"" if self._whole_bytes else self._layout.header)
        self._file.flush()

    def replace(self, answers: Iterable[tuple[int, Row, Answer]]) -> None:
        """Resume with new answers to some earlier rows, in their order. Until the last, the file stays as it is."""
        kept = (record for record, _ in self._earlier())
        with replacing(self._records_path) as unfinished:
            file, copied = self._locked(unfinished), 0
            file.write(self._layout.header)
            for number, row, answer in answers:
                file.writelines(itertools.islice(kept, number - copied))
                next(kept)
                file.write(self._layout.start(row) + self._layout.rest(answer))
                self.outcomes[number], copied = Outcome.of(answer), number + 1
            file.writelines(kept)
            file.flush()
        self._file, self._is_packed = file, False

    def write(self, row: Row, answer: Answer) -> None:
        self._file.write(self._layout.start(row) + self._layout.rest(answer))
        self._file.flush()
        self.outcomes.append(Outcome.of(answer))

    def finish(self) -> None:
        os.fsync(self._file.fileno())
        if isinstance(self._layout, AwaitingParquet):
            self._file.seek(0)
            with replacing(self.path) as unfinished:
                self._layout.pack(self._file, unfinished)
            self._records_path.unlink()

    def _locked(self, path: Path) -> BinaryIO:
        file = self._files.enter_context(path.open("a+b"))
        lock(file, self.path)
        return file

    def _leave_no_empty_file(self, failure: object, *_: object) -> None:
        if failure and not _size(self._records_path):
            self._records_path.unlink(missing_ok=True)

    def _read_earlier(self) -> None:
        """It goes on in the layout that it was begun in."""
        misfits = []
        for layout in itertools.chain([self._layout], self._layouts):
            self._layout, self.outcomes, size = layout, bytearray(), len(layout.header)
            try:
                for record, answer in self._earlier():
                    self.outcomes.append(Outcome.of(answer))
                    size += len(record)
            except _Foreign as error:
                misfits.append(error)
                continue
            if not self.outcomes:
                self._layout, self._is_packed, size = self._new_layout, False, 0
            self._whole_bytes = size
            return
        raise max(misfits, key=lambda error: error.rows)

    def _earlier(self) -> Iterator[tuple[bytes, Answer]]:
        """The whole records below the header, each checked against its row of the input."""
        layout, rows = self._layout, 0
        starts = itertools.chain([layout.header] * bool(layout.header), map(layout.start, layout.table.rows()))
        for padded, is_whole in self._stored(layout):
            if not (record := without_padding(padded)):
                break
            start = next(starts, None)
            if start is None or not (record.startswith(start) or (not is_whole and start.startswith(record))):
                raise _Foreign(self.path, layout.table, rows)
            if is_whole and start is not layout.header:
                if (answer := layout.answer(record[len(start) :])) is None:
                    raise _Foreign(self.path, layout.table, rows)
                yield record, answer
                rows += 1

    def _stored(self, layout: Layout) -> Iterator[tuple[bytes, bool]]:
        if self._is_packed and isinstance(layout, AwaitingParquet):
            return layout.unpack(self.path)
        self._file.seek(0)
        return layout.records(self._file)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
