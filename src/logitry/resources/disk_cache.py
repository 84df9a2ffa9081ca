"""Files that save work at the next start. They may be deleted at any time, and a damaged one reads as missing."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "logitry")


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (folder() / name).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def write(name: str, content: bytes) -> None:
    """Another process sees all of it or none."""
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        Path(scratch, name).write_bytes(hashlib.sha256(content).digest() + content)
        os.replace(Path(scratch, name), folder() / name)
