"""A job's driver: it reads, resumes and writes, and leaves the answering to one engine or to many."""

import codecs
import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from logitry.batch.output import Output
from logitry.batch.records import Line, error_record, input_lines
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.server import wire
from logitry.server.errors import Refusal
from logitry.server.json_fields import json_object

# One record for each line, in any order. It may take the lines on another thread.
Answerer = Callable[[Iterator[Line]], Generator[bytes, None, None]]


def run_job(input_path: Path, output_path: Path, answerer: Answerer) -> None:
    """`answerer` is called only once the files have passed their checks, and only if there is work for it."""
    for path in (input_path, output_path):
        if path.exists() and not path.is_file():
            raise LogitryError(f"{path} is not a regular file, which a job needs in order to resume")
    if output_path.exists() and output_path.samefile(input_path):
        raise LogitryError(f"the output {output_path} is the input: choose another file")
    with input_path.open("rb") as source:
        if source.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise LogitryError(f"{input_path} is UTF-16: save it as UTF-8")
        with output_path.open("a+b") as sink:
            output = Output(output_path, sink)
            total, known = _count(source, output.earlier)
            if known < len(output.earlier):
                raise LogitryError(f"{output_path} belongs to another input than {input_path}: choose another file")
            output.resume()
            _answer(source, output, total, answerer)
    counts = f"{output.written} new, {known} from an earlier run, {output.failed} with an error"
    print(f"{output_path} has {known + output.written} records: {counts}", file=sys.stderr)


def _count(source: BinaryIO, done: set[str]) -> tuple[int, int]:
    """How many lines there are, and how many of them are done."""
    source.seek(0)
    total = known = 0
    for line in input_lines(source):
        total += 1
        known += line.record_id in done
    return total, known


def _answer(source: BinaryIO, output: Output, total: int, answerer: Answerer) -> None:
    lock = threading.Lock()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Answering", total=total, completed=len(output.earlier))

        def write(record: bytes) -> None:
            with lock:
                output.write(record)
            progress.advance(task)

        source.seek(0)
        lines = _pending(source, output.earlier, write)
        if first := next(lines, None):
            with contextlib.closing(answerer(itertools.chain([first], lines))) as records:
                for record in records:
                    write(record)
    output.finish()


def _pending(source: BinaryIO, done: set[str], write: Callable[[bytes], None]) -> Iterator[Line]:
    """The lines to answer. One with no custom_id of its own gets its error record here, where all ids are known."""
    first_lines: dict[str, int] = {}
    for line in input_lines(source):
        try:
            request = json_object("", wire.parsed(line.content))
            custom_id = checks.text("custom_id", request.get("custom_id"))
            if (first := first_lines.setdefault(custom_id, line.number)) != line.number:
                message = f"custom_id {custom_id[:200]!r} was used on line {first}"
                raise Refusal(400, "duplicate_custom_id", message, "custom_id")
        except InvalidRequest as error:
            if line.record_id not in done:
                write(error_record(line, None, error))
        else:
            if line.record_id not in done:
                yield line
