"""The compiled kernels and tiles. Each is built for this processor when a model first needs it, and kept on disk.

Loading one needs only llvmlite, so a warm start does not even import Numba.
"""

import functools
import importlib
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from logitry.backends.native.compiler.code_cache import SOURCE_ROOT, CodeCache, ObjectCode
from logitry.backends.native.compiler.target import Target, host_target
from logitry.backends.native.formats import WeightFormat, formats_for
from logitry.contract.errors import LogitryError
from logitry.resources import disk_cache

# The kernels that every model needs, in two halves that share little and so compile side by side.
_DECODER = ["look_up", "normalise", "multiply", "attend", "fold_splits"]
_SELECTION = ["submit", "work", "gather", "want_logits", "keep_negatives", "select", "expose", "advance"]
# Not multiprocessing, which would run the caller's script again. Whatever Numba prints goes to standard error.
_COMPILE_ELSEWHERE = f"""
import pickle, sys
result, sys.stdout, sys.path[:] = sys.stdout.buffer, sys.stderr, sys.argv[2:]
from {__name__} import _compile_kernel
pickle.dump([_compile_kernel(name) for name in sys.argv[1].split()], result)
result.flush()
"""
_lock = threading.RLock()


class Library:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.formats = formats_for(target)
        self._cache = CodeCache(target)
        self._addresses: dict[str, np.ndarray] = {}
        self._engines: list[llvm.ExecutionEngine] = []  # which own the code
        self._has_compiled = False
        self._load_common_kernels()

    def kernel(self, name: str) -> int:
        """The address of the function of this name in `kernels/`."""
        with _lock:
            if not self._find(_module_of(name), name):
                self._keep(_module_of(name), name, _compile_kernel(name))
            return int(self._addresses[name][0])

    def tiles(self, weight_format: WeightFormat) -> np.ndarray:
        """The addresses of the format's functions, in the order of its `function_names`."""
        module, name = type(weight_format).__module__, weight_format.name
        with _lock:
            if not self._find(module, name):
                code = self.target.machine().emit_object(llvm.parse_assembly(str(weight_format.module())))
                self._keep(module, name, ObjectCode(code, weight_format.function_names()))
            return self._addresses[name]

    def _load_common_kernels(self) -> None:
        missing = [name for name in _SELECTION if not self._find(_module_of(name), name)]
        if not missing:
            return
        command = [sys.executable, "-c", _COMPILE_ELSEWHERE, " ".join(missing), *map(str, sys.path)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            for name in _DECODER:
                self.kernel(name)
            compiled, _ = process.communicate()
        if process.returncode:
            raise LogitryError("the process that compiles the kernels failed; see the standard error stream")
        for name, code in zip(missing, pickle.loads(compiled), strict=True):
            self._keep(_module_of(name), name, code)

    def _find(self, module: str, name: str) -> bool:
        if name not in self._addresses and (code := self._cache.read(module, name)):
            self._link(name, code)
        if name not in self._addresses and not self._has_compiled:
            self._has_compiled = True
            notice = f"This is done once, and kept in {disk_cache.folder()}."
            print(f"Compiling Logitry's kernels for this processor. {notice}", file=sys.stderr)
        return name in self._addresses

    def _keep(self, module: str, name: str, code: ObjectCode) -> None:
        self._cache.write(module, name, code)
        self._link(name, code)

    def _link(self, name: str, code: ObjectCode) -> None:
        self._engines.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.target.machine()))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code.data))
        engine.finalize_object()
        self._addresses[name] = np.array(list(map(engine.get_function_address, code.symbols)), np.int64)


def load_library() -> Library:
    with _lock:
        return _library()


@functools.cache
def _library() -> Library:
    return Library(host_target())


def _module_of(kernel: str) -> str:
    [module] = [module for name, module in _kernels() if name == kernel]
    return module


@functools.cache
def _kernels() -> list[tuple[str, str]]:
    """Each name and its module, read from the sources, since importing them would compile them."""
    return [
        (name.decode(), ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts))
        for path in Path(__file__).parent.glob("kernels/**/*.py")
        for name in re.findall(rb"@kernel\s+def (\w+)", path.read_bytes())
    ]


def _compile_kernel(name: str) -> ObjectCode:
    [result] = getattr(importlib.import_module(_module_of(name)), name).overloads.values()
    return ObjectCode(result.library._get_compiled_object(), [result.fndesc.llvm_func_name])
