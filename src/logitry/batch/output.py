"""How any job writes a file so that it can resume, and the output of Batch lines."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from logitry.batch.records import LINE_ENDS, RECORD_START, has_failed, raw_lines, record_id, trimmed
from logitry.contract.errors import LogitryError


def lock(file: BinaryIO, path: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LogitryError(f"another job is writing to {path}") from None


def without_padding(last: bytes) -> bytes:
    """A power cut leaves NUL bytes where the file had grown, and its data had not yet reached the disk."""
    return last.rstrip(b"\0")


@contextlib.contextmanager
def resumable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "What is done is kept: make room, and the same command goes on from there"
        raise LogitryError(f"cannot write {path}: {os.strerror(error.errno)}. {advice}") from None


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a new file's path. It takes the place of `path` once it is whole and on the disk."""
    path = path.resolve()
    (unfinished := beside(path, "writing")).write_bytes(b"")
    try:
        if path.exists():
            shutil.copymode(path, unfinished)
        yield unfinished
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


class RecordFile:
    """The only record of what is done. It reads what earlier runs left, and changes nothing until `resume`."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        lock(file, path)
        self._file = file
        self._whole_bytes = 0
        self.earlier: set[str] = set()
        self.written = self.failed = 0
        for number, raw in enumerate(raw_lines(path), 1):
            record = trimmed(without_padding(raw))
            if not raw.endswith(LINE_ENDS) and RECORD_START.startswith(record[: len(RECORD_START)]):
                break  # the job was killed while it wrote this
            if record:
                if (found := record_id(record)) is None or found in self.earlier:
                    raise LogitryError(f"{path} is not the output of a batch job (line {number}): choose another file")
                self.earlier.add(found)
                self.failed += has_failed(record)
            self._whole_bytes += len(raw)

    def resume(self) -> None:
        self._file.truncate(self._whole_bytes)

    def write(self, record: bytes) -> None:
        self._file.write(record + b"\n")
        self._file.flush()
        self.written += 1
        self.failed += has_failed(record)

    def finish(self) -> None:
        os.fsync(self._file.fileno())
