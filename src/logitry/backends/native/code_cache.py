"""Object code on disk, each piece under a hash of the processor and of the sources that it was made from."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import llvmlite

from logitry.backends.native.target import Target

_ROOT = Path(__file__).parents[3]
# The modules whose text can reach compiled code.
_IMPORT = re.compile(rb"^from (logitry\.(?:backends\.[\w.]+|contract\.limits)) import", re.MULTILINE)


class ObjectCode(NamedTuple):
    data: bytes
    symbols: list[str]


class CodeCache:
    def __init__(self, target: Target) -> None:
        self.folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "logitry")
        self._compiler = f"{target} {llvmlite.__version__}".encode()
        self._is_writable = True

    def read(self, module: str, name: str) -> ObjectCode | None:
        with contextlib.suppress(OSError):
            content = self._path(module, name).read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return ObjectCode(*pickle.loads(content[32:]))
        return None

    def write(self, module: str, name: str, code: ObjectCode) -> None:
        if not self._is_writable:
            return
        content = pickle.dumps(tuple(code))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                Path(scratch, name).write_bytes(hashlib.sha256(content).digest() + content)
                os.replace(Path(scratch, name), self._path(module, name))
        except OSError as error:
            self._is_writable = False
            print(f"The kernels could not be kept ({error}). Set XDG_CACHE_HOME to a writable folder.", file=sys.stderr)

    def _path(self, module: str, name: str) -> Path:
        modules = [module]
        for each in modules:
            modules += [imported for imported in _source(each)[1] if imported not in modules]
        digest = hashlib.sha256(b"".join([self._compiler, *(_source(each)[0] for each in modules)]))
        return self.folder / f"{name}-{digest.hexdigest()[:24]}.bin"


@functools.cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """Its hash, and what it imports."""
    path = _ROOT.joinpath(*module.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    return hashlib.sha256(text).digest(), [name.decode() for name in _IMPORT.findall(text)]
