"""A job's driver: it reads, resumes and writes, and leaves the answering to one engine or to many."""

import codecs
import contextlib
import itertools
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from logitry.batch.output import RecordFile, resumable
from logitry.batch.records import Line, error_record, input_lines
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.service.bodies import wire
from logitry.service.bodies.errors import Refusal
from logitry.service.bodies.json_fields import json_object

# One record for each line, in any order. It may take the lines on another thread.
Answerer = Callable[[Iterator[Line]], Generator[bytes, None, None]]

_ENVELOPE = re.compile(rb'"body"\s*:\s*\{|"url"\s*:\s*"/v1/')


def run_job(input_path: Path, output_path: Path, answerer: Answerer) -> None:
    """`answerer` is called only once the files have passed their checks, and only if there is work for it."""
    check_files(input_path, output_path)
    with input_path.open("rb") as source:
        if source.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise LogitryError(f"{input_path} is UTF-16: save it as UTF-8")
    _refuse_a_table(input_path)
    with resumable(output_path), output_path.open("a+b") as sink:
        output = RecordFile(output_path, sink)
        total, known = _count(input_path, output.earlier)
        if known < len(output.earlier):
            raise LogitryError(f"{output_path} belongs to another input than {input_path}: choose another file")
        output.resume()
        _answer(input_path, output, total, answerer)
    print(summary(output_path, "records", output.written, known, output.failed), file=sys.stderr)


def check_files(input_path: Path, output_path: Path) -> None:
    for path in (input_path, output_path):
        if path.exists() and not path.is_file():
            raise LogitryError(f"{path} is not a regular file, which a job needs in order to resume")
    if output_path.exists() and output_path.samefile(input_path):
        raise LogitryError(f"the output {output_path} is the input: choose another file")


@contextlib.contextmanager
def progress_bar(total: int, completed: int) -> Iterator[Callable[[], None]]:
    """Gives the function that moves it on by one."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        yield partial(progress.advance, progress.add_task("Answering", total=total, completed=completed))


def summary(path: Path, unit: str, written: int, earlier: int, failed: int) -> str:
    counts = f"{written} new, {earlier} from an earlier run, {failed} with an error"
    return f"{path} has {earlier + written} {unit}: {counts}"


def _refuse_a_table(path: Path) -> None:
    """Or every line would get the same error."""
    if next(input_lines(path), None) and not any(_ENVELOPE.search(line.content) for line in input_lines(path)):
        raise LogitryError(
            f"{path} has no line in OpenAI's Batch format, with custom_id, url and body. If it is a table, give "
            "--prompt, in which {name} is a column: --prompt 'Review: {text}\\nSentiment:'"
        )


def _count(source: Path, done: set[str]) -> tuple[int, int]:
    """How many lines there are, and how many of them are done."""
    total = known = 0
    for line in input_lines(source):
        total += 1
        known += line.record_id in done
    return total, known


def _answer(source: Path, output: RecordFile, total: int, answerer: Answerer) -> None:
    lock = threading.Lock()
    with progress_bar(total, len(output.earlier)) as advance:

        def write(record: bytes) -> None:
            with lock:
                output.write(record)
            advance()

        lines = _pending(source, output.earlier, write)
        if first := next(lines, None):
            with contextlib.closing(answerer(itertools.chain([first], lines))) as records:
                for record in records:
                    write(record)
    output.finish()


def _pending(source: Path, done: set[str], write: Callable[[bytes], None]) -> Iterator[Line]:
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
