"""The compiled kernels: built once for this processor, and kept on disk as object code.

Loading that needs only llvmlite, so a warm start does not even import Numba.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from logitry.backends.native.formats import formats_for, tile_module
from logitry.backends.native.target import Target, host_target
from logitry.contract.errors import LogitryError

# The entry points by module, in two halves that share little and so compile side by side.
_DECODER = {
    "rows": ["look_up", "normalise"],
    "heads": ["store_whole_projection"],
    "matmul": ["multiply"],
    "experts": ["choose_experts", "sort_by_expert", "dispatch", "multiply_experts", "combine"],
    "attention": ["attend"],
}
_SELECTION = {
    "queue": ["submit", "work"],
    "batch": ["gather"],
    "shaping": ["want_logits"],
    "selection": ["select"],
    "advance": ["advance"],
}
# Not multiprocessing, which would run the caller's script again. Whatever Numba prints goes to standard error.
_COMPILE_SELECTION = f"""
import pickle, sys
result, sys.stdout, sys.path[:] = sys.stdout.buffer, sys.stderr, sys.argv[1:]
from {__name__} import _SELECTION, _compile_kernels
pickle.dump(_compile_kernels(_SELECTION), result)
result.flush()
"""
_Compiled = tuple[list[bytes], dict[str, str]]  # object files, and the symbol of each entry point
_lock = threading.Lock()


class Library:
    def __init__(self, target: Target, compiled: _Compiled) -> None:
        self.target = target
        objects, symbols = self.compiled = compiled
        self._code = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
        for data in objects:
            self._code.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._code.finalize_object()
        self.kernels: dict[str, int] = {name: self._code.get_function_address(s) for name, s in symbols.items()}
        self.formats = formats_for(target)
        self.tiles = {
            name: np.array(list(map(self._code.get_function_address, each.tile_names())), np.int64)
            for name, each in self.formats.items()
        }


def load_library() -> Library:
    with _lock:
        return _library()


@functools.cache
def _library() -> Library:
    target = host_target()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "logitry")
    path = folder / f"kernels-{_source_digest(target)}.bin"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return Library(target, pickle.loads(content[32:]))
    print(f"Compiling Logitry's kernels for this processor. This is done once, and kept in {folder}.", file=sys.stderr)
    compiled = _compile(target)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(content := pickle.dumps(compiled)).digest() + content)
        os.replace(file.name, path)
    except OSError as error:
        print(f"The kernels could not be kept ({error}). Set XDG_CACHE_HOME to a writable folder.", file=sys.stderr)
    return Library(target, compiled)


def _source_digest(target: Target) -> str:
    """Of everything that the compiled code depends on."""
    native = Path(__file__).parent
    compiled = [native / f"{name}.py" for name in ("library", "llvm", "memory", "constants", "target", "tiles")]
    constants = [native.parent / "protocol.py", native.parent / "controls.py", native.parents[1] / "contract/limits.py"]
    packages = [path for name in ("kernels", "records", "formats") for path in sorted(native.glob(f"{name}/*.py"))]
    sources = [path.read_bytes() for path in [*packages, *compiled, *constants]]
    return hashlib.sha256(b"".join([*sources, f"{target} {llvmlite.__version__}".encode()])).hexdigest()[:24]


def _compile(target: Target) -> _Compiled:
    command = [sys.executable, "-c", _COMPILE_SELECTION, *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        tiles = target.machine().emit_object(llvm.parse_assembly(str(tile_module(target))))
        objects, symbols = _compile_kernels(_DECODER)
        selection, _ = process.communicate()
    if process.returncode:
        raise LogitryError("the process that compiles the kernels failed; see the standard error stream")
    more_objects, more_symbols = pickle.loads(selection)
    return [tiles, *objects, *more_objects], symbols | more_symbols


def _compile_kernels(entry_points: dict[str, list[str]]) -> _Compiled:
    objects, symbols = [], {}
    for module, names in entry_points.items():
        for name in names:
            dispatcher = getattr(importlib.import_module(f"logitry.backends.native.kernels.{module}"), name)
            [result] = dispatcher.overloads.values()
            objects.append(result.library._get_compiled_object())
            symbols[name] = result.fndesc.llvm_func_name
    return objects, symbols
