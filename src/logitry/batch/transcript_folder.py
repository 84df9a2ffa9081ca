"""Which recordings a job has, and the folder of their transcripts, in which a later run finds what is done."""

import contextlib
import errno
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from logitry.batch.job_record import Settings, differences
from logitry.batch.output import lock, replacing, resumable
from logitry.contract.errors import InvalidRequest, LogitryError

_SUFFIXES = re.compile(
    r"(?i)\.(3gp|aac|ac3|aiff?|amr|au|avi|caf|flac|flv|m2?ts|m4[abv]|mk[av]|mov|mp[234]|mpe?g|mpga|og[agv]|opus|sph"
    r"|w64|wav|web[am]|wm[av]|wv)"
)
_RECORD = ".transcribe.job"
_SAMPLED_BYTES = 2**16


def find_recordings(given: Sequence[Path]) -> dict[Path, Path]:
    """Each with its transcript's name, less the suffix. A folder gives all that is below it, and not hidden."""
    found: dict[Path, tuple[Path, Path]] = {}
    for path in given:
        files = {path: Path(path.name)}
        if path.is_dir() and not (files := {file: file.relative_to(path) for file in _below(path)}):
            raise LogitryError(f"{path} has no file that ends as a recording does, such as .wav, .mp3 or .mp4")
        for file, name in files.items():
            found.setdefault(file.absolute(), (file, name.with_name(name.stem)))
    names, namesakes = dict(found.values()), defaultdict(list)
    for file, name in names.items():
        namesakes[str(name).casefold()].append(file)
    for files_of_a_name in (each for each in namesakes.values() if len(each) > 1):
        shared = os.path.commonpath([os.path.abspath(file.parent) for file in files_of_a_name])
        is_together = len({file.parent for file in files_of_a_name}) == 1
        for file in files_of_a_name:
            names[file] = names[file].with_name(file.name) if is_together else Path(os.path.relpath(file, shared))
    return names


def _below(folder: Path) -> list[Path]:
    named = (file for file in folder.rglob("*") if _SUFFIXES.fullmatch(file.suffix) and file.is_file())
    return sorted(file for file in named if not any(part.startswith(".") for part in file.relative_to(folder).parts))


class TranscriptFolder:
    """A transcript appears whole or not at all. The record says from what recording, and under what settings.

    Its lines are a run's `settings`, and then a `transcript` and its `recording` for each that the run wrote.
    """

    def __init__(self, path: Path, record: BinaryIO, settings: Settings) -> None:
        lock(record, path)
        self._path, self._record, self._settings = path, record, settings
        self._origins: dict[str, tuple[str, Settings]] = {}
        self._written: set[Path] = set()
        record.seek(0)
        earlier: Settings = {}
        for line in record:
            with contextlib.suppress(ValueError):  # a run was killed while it wrote this
                match json.loads(line):
                    case {"settings": dict(earlier)}:
                        pass
                    case {"transcript": str(name), "recording": str(recording)}:
                        self._origins[name] = recording, earlier

    def has(self, name: Path) -> bool:
        """One that the record lacks is taken for this job's, and so is never replaced."""
        if not (path := self._path / name).exists():
            return False
        if changed := differences(self._origins.get(str(name), ("", self._settings))[1], self._settings):
            advice = "Choose another --output-dir, or give --overwrite to start afresh"
            raise LogitryError(f"{path} is another job's transcript: {changed}. {advice}")
        return True

    def check_origin(self, name: Path, recording: Path) -> None:
        if str(name) in self._origins and self._origins[str(name)][0] != _fingerprint(recording):
            advice = "delete it, or give --overwrite"
            raise LogitryError(f"{recording}: {self._path / name} is the transcript of another recording: {advice}")

    def write(self, name: Path, recording: Path, text: str) -> None:
        if name in self._written:
            raise InvalidRequest(f"{recording}: {self._path / name} is already another recording's transcript")
        entries: list[Settings] = [] if self._written else [{"settings": self._settings}]
        entries.append({"transcript": str(name), "recording": _fingerprint(recording)})
        (path := self._path / name).parent.mkdir(parents=True, exist_ok=True)
        with _named_after(recording), resumable(path), replacing(path) as unfinished:
            unfinished.write_text(text, "utf-8", "backslashreplace")
            path.unlink(missing_ok=True)  # or a kill could leave the old one under the new one's record
            self._record.write(b"".join(b"\n" + json.dumps(entry).encode() for entry in entries))
            self._record.flush()
        self._written.add(name)


@contextlib.contextmanager
def transcript_folder(path: Path, settings: Settings) -> Iterator[TranscriptFolder]:
    path.mkdir(parents=True, exist_ok=True)
    with (path / _RECORD).open("a+b") as record:
        yield TranscriptFolder(path, record, settings)


@contextlib.contextmanager
def _named_after(recording: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise InvalidRequest(f"{recording}: its name is too long to name a transcript after: shorten it") from None


def _fingerprint(path: Path) -> str:
    """Of its size and three samples, so that a folder of videos is checked at once, and may be moved or copied."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            places = (0, size // 2, max(size - _SAMPLED_BYTES, 0))
            samples = b"".join(os.pread(file.fileno(), _SAMPLED_BYTES, place) for place in places)
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    return f"{size}:{hashlib.sha256(samples).hexdigest()[:16]}"
