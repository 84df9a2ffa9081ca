"""Object code on disk, each piece under a hash of the processor and of the sources that it was made from."""

import functools
import hashlib
import pickle
import re
import sys
from pathlib import Path
from typing import NamedTuple

import llvmlite

from logitry.backends.native.compiler.target import Target
from logitry.resources import disk_cache

SOURCE_ROOT = Path(__file__).parents[4]
# The modules whose text can reach compiled code.
_IMPORT = re.compile(
    rb"^from (logitry\.(?:backends\.[\w.]+|contract\.(?:arrays|controls|limits|trie))) import", re.MULTILINE
)


class ObjectCode(NamedTuple):
    data: bytes
    symbols: list[str]


class CodeCache:
    def __init__(self, target: Target) -> None:
        self._compiler = f"{target} {llvmlite.__version__}".encode()
        self._is_writable = True

    def read(self, module: str, name: str) -> ObjectCode | None:
        content = disk_cache.read(self._file_name(module, name))
        return ObjectCode(*pickle.loads(content)) if content else None

    def write(self, module: str, name: str, code: ObjectCode) -> None:
        if not self._is_writable:
            return
        try:
            disk_cache.write(self._file_name(module, name), pickle.dumps(tuple(code)))
        except OSError as error:
            self._is_writable = False
            print(f"The kernels could not be kept ({error}). Set XDG_CACHE_HOME to a writable folder.", file=sys.stderr)

    def _file_name(self, module: str, name: str) -> str:
        modules = [module]
        for each in modules:
            modules += [imported for imported in _source(each)[1] if imported not in modules]
        digest = hashlib.sha256(b"".join([self._compiler, *(_source(each)[0] for each in modules)]))
        return f"{name}-{digest.hexdigest()[:24]}.bin"


@functools.cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """Its hash, and what it imports."""
    path = SOURCE_ROOT.joinpath(*module.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    return hashlib.sha256(text).digest(), [name.decode() for name in _IMPORT.findall(text)]
