"""Finding a GGUF file and its parts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import Entry, Header, read_header

_PART = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)


@dataclass(frozen=True)
class GgufFile:
    """A whole file, or the parts of a split one."""

    label: str
    paths: list[Path]
    headers: list[Header]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.headers[0].metadata

    @property
    def entries(self) -> dict[str, Entry]:
        return {name: entry for header in self.headers for name, entry in header.entries.items()}

    def fetch(self) -> dict[str, tuple[Path, Entry]]:
        parts = zip(self.paths, self.headers, strict=True)
        return {name: (path, entry) for path, header in parts for name, entry in header.entries.items()}


def find_gguf(model: str | os.PathLike[str], revision: str | None) -> GgufFile:
    path = Path(model).expanduser()
    paths = [Path(name) for name in _all_parts(str(path))]
    for part in paths:
        if not part.exists():
            raise LogitryError(f"the model is split into {len(paths)} files, and {part} is missing")
    return GgufFile(str(path), paths, [_whole_header(part) for part in paths])


def _all_parts(name: str) -> list[str]:
    if not (found := _PART.search(name)):
        return [name]
    return [f"{name[: found.start()]}-{part + 1:05}-of-{found[2]}{found[3]}" for part in range(int(found[2]))]


def _whole_header(path: Path) -> Header:
    header, size = read_header(path, str(path)), path.stat().st_size
    if size < (needed := max((entry.end for entry in header.entries.values()), default=0)):
        raise LogitryError(f"{path} is truncated: it has {size:,} bytes of {needed:,}. Download it again")
    return header
