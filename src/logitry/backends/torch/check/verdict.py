"""What a device may run. The check has a process of its own, since an illegal access or a failed capture can leave a
CUDA context unusable for as long as its process lives, and a compiler can crash.
"""

import hashlib
import importlib
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import torch

from logitry.backends.torch.devices import runs_triton
from logitry.resources import disk_cache

PASSED, FAILED = "check passed: ", "check failed: "  # how the process's own lines begin, among its libraries'
TRY_AGAIN = 75  # its exit code after trouble that may pass: EX_TEMPFAIL
_COMMAND = [sys.executable, "-P", "-m", str(__package__)]
_MOST_SECONDS = 600
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")  # any other signal came from outside
_SOURCES = Path(__file__).parents[1]
_log = logging.getLogger("logitry")


class Mode(IntEnum):
    PORTABLE = 0
    KERNELS = 1  # Triton's, each launched by itself
    GRAPHS = 2  # those kernels, captured and replayed


_FALLBACKS = {
    Mode.PORTABLE: "The GPU kernels did not pass their check, so the slower portable operations will run.",
    Mode.KERNELS: "CUDA graphs did not pass their check, so the kernels will run without them, more slowly.",
}


class Verdict(NamedTuple):
    mode: Mode  # the last that passed
    reason: str = ""  # why the next did not
    is_lasting: bool = True


def checked_mode(device: torch.device, dtype: torch.dtype) -> Mode:
    if not runs_triton(device):
        return Mode.PORTABLE
    arguments = [str(device), str(dtype).removeprefix("torch.")]
    if stored := disk_cache.read(_cache_name(device, dtype)):
        mode, reason = json.loads(stored)
        verdict = Verdict(Mode(mode), reason)
    else:
        _log.warning("Checking the GPU kernels on %s, once for this device and version. This compiles them.", device)
        verdict = _run_check(arguments)
        if verdict.is_lasting:
            remember(device, dtype, verdict)
    if verdict.mode < Mode.GRAPHS:
        retry = "" if verdict.is_lasting else "The trouble may pass, so the next start tries again. "
        advice = f"{retry}`python -m {__package__} {' '.join(arguments)}` repeats the check and shows the details."
        _log.warning("%s %s The cause: %s", _FALLBACKS[verdict.mode], advice, verdict.reason)
    return verdict.mode


def remember(device: torch.device, dtype: torch.dtype, verdict: Verdict) -> None:
    try:
        disk_cache.write(_cache_name(device, dtype), json.dumps([verdict.mode, verdict.reason]).encode())
    except OSError as error:
        _log.warning("The check's result could not be kept (%s). Set XDG_CACHE_HOME to a writable folder.", error)


def _run_check(arguments: list[str]) -> Verdict:
    # Some containers turn TF32 on, which would make float32's products too coarse to compare.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NVIDIA_TF32_OVERRIDE": "0"}
    try:
        done = subprocess.run(
            _COMMAND + arguments, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired as late:
        return _read_output(late.stdout or b"", f"it took over {_MOST_SECONDS} seconds", is_lasting=False)
    except OSError as error:
        return Verdict(Mode.PORTABLE, f"its process could not start: {error}", is_lasting=False)
    if done.returncode < 0:
        name = next((each.name for each in signal.Signals if each == -done.returncode), "a signal")
        return _read_output(done.stdout, f"its process was ended by {name}", is_lasting=name in _CRASHES)
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return _read_output(done.stdout, last_words, is_lasting=done.returncode != TRY_AGAIN)


def _read_output(output: bytes, ending: str, is_lasting: bool) -> Verdict:
    lines = output.decode(errors="replace").splitlines()
    passed = [mode for mode in Mode if PASSED + mode.name.lower() in lines]
    if Mode.GRAPHS in passed:
        return Verdict(Mode.GRAPHS)
    reason = next((line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)), ending)
    # Where not even the portable operations ran, as on a busy device, nothing has been learnt of the kernels.
    return Verdict(max(passed, default=Mode.PORTABLE), reason, is_lasting and bool(passed))


def _cache_name(device: torch.device, dtype: torch.dtype) -> str:
    versions = torch.__version__, torch.version.cuda, importlib.import_module("triton").__version__
    digest = hashlib.sha256(repr((_hardware(device), dtype, versions)).encode())
    for path in sorted(_SOURCES.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"gpu-check-{digest.hexdigest()[:24]}.bin"


def _hardware(device: torch.device) -> list[object]:
    """The model of GPU and its driver. Not its index, which differs from one process to the next."""
    found: list[object] = []
    if device.type == "cuda":
        found += torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    with suppress(OSError):
        found.append(Path("/proc/driver/nvidia/version").read_bytes())
    return found
