"""A table job's driver: rows go out as lines, and their answers are written back in the rows' order."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from logitry.batch.job import Answerer, check_files, progress_bar, report
from logitry.batch.output import resumable
from logitry.batch.questions import Answer, Question
from logitry.batch.records import Line
from logitry.batch.table_output import TableOutput, table_output
from logitry.tables import Row, Table, as_text, open_table


def run_table_job(input_path: Path, output_path: Path, question: Question, answerer: Answerer) -> None:
    """`answerer` is called only once the files have passed their checks, and only if there is work for it."""
    check_files(input_path, output_path)
    table = open_table(input_path, question.columns)
    columns = [table.column(name) for name in question.columns]
    total = sum(1 for _ in table.rows())
    with resumable(output_path), table_output(output_path, table) as output:
        if output.earlier < total:
            _answer(table, columns, output, total, answerer)
        output.finish()
    report(output_path, "rows", output.written, output.earlier, output.failed)


def _answer(table: Table, columns: list[int], output: TableOutput, total: int, answerer: Answerer) -> None:
    unwritten: dict[int, Row] = {}
    early: dict[int, Answer] = {}  # waiting for an answer before theirs

    def lines() -> Iterator[Line]:
        for number, row in itertools.islice(enumerate(table.rows()), output.earlier, None):
            unwritten[number] = row
            cells = [as_text(row.cells[column]) for column in columns]
            yield Line(number, "", json.dumps([cells, row.fault(table, columns)]).encode())

    with progress_bar(total, output.earlier) as advance, contextlib.closing(answerer(lines())) as records:
        for record in records:
            number, *fields = json.loads(record)
            early[number] = Answer(*fields)
            while (number := output.earlier + output.written) in early:
                row, answer = unwritten.pop(number), early.pop(number)
                output.write(row, answer._replace(error=answer.error and f"{table.unit} {row.number}: {answer.error}"))
            advance()
