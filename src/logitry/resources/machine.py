"""What this process may use of the machine, within the limits of its cgroup and of every cgroup above that."""

import contextlib
import ctypes
import math
import os
import resource
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

import psutil

_PROCESS = Path("/proc/self")
_HELD_BACK: ContextVar[int] = ContextVar("held_back", default=0)

# The files of the limit and of the usage, and memory.stat's prefix for a whole subtree: in cgroup v2, then in v1.
_MEMORY_FILES = [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for cgroup in _cgroups("cpu"):
        quota = _words(cgroup / "cpu.max") or _words(cgroup / "cpu.cfs_quota_us") + _words(cgroup / "cpu.cfs_period_us")
        if quota and quota[0].isdigit():  # no limit is spelled "max" or "-1"
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def free_memory() -> int:
    """The bytes that can still be allocated. The file cache counts as free, as the kernel gives it up on demand."""
    free: int = psutil.virtual_memory().available
    for cgroup in _cgroups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _number(cgroup / limit_file)) is not None:
                used = (_number(cgroup / usage_file) or 0) - _file_cache(cgroup, prefix)
                free = min(free, limit - max(used, 0))
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:  # ulimit -v
        free = min(free, address_space - psutil.Process().memory_info().vms)
    return max(free - held_back_memory(), 0)


def held_back_memory() -> int:
    """The bytes of its device that the model being loaded must leave to other models and replicas."""
    return _HELD_BACK.get()


@contextlib.contextmanager
def holding_back(size: int) -> Iterator[None]:
    token = _HELD_BACK.set(_HELD_BACK.get() + size)
    try:
        yield
    finally:
        _HELD_BACK.reset(token)


def resident_memory() -> int:
    return int(psutil.Process().memory_info().rss)


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed, unless it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _file_cache(cgroup: Path, prefix: str) -> int:
    """Not the `file` or `cache` figure: those include shared memory, which cannot be dropped."""
    stat = dict(line.split() for line in _lines(cgroup / "memory.stat"))
    return sum(int(stat.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, as far up as they are mounted."""
    memberships = (line.split(":", 2) for line in _lines(_PROCESS / "cgroup"))
    paths = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    is_v1 = controller in paths  # v2's one line names no controller
    own = paths.get(controller if is_v1 else "", PurePosixPath("/"))
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if (kind == "cgroup" and controller in options.split(",")) if is_v1 else kind == "cgroup2":
            mounted = (path for path in (own, *own.parents) if path.is_relative_to(root))
            yield from (Path(mount_point) / path.relative_to(root) for path in mounted)


def _number(path: Path) -> int | None:
    words = _words(path)
    return int(words[0]) if words and words[0].isdigit() else None


def _words(path: Path) -> list[str]:
    return [word for line in _lines(path) for word in line.split()]


def _lines(path: Path) -> list[str]:
    """Empty where the system has no such file."""
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:
        return []
