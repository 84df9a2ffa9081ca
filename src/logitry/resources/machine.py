"""What this process may use of the machine. A container's limits count, where cgroup v2 states them."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def _limit(name: str) -> list[int]:
    """Empty where there is no such limit."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no limit is spelled "max"
        return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def free_memory() -> int:
    allowed = [limit - psutil.Process().memory_info().rss for limit in _limit("memory.max")]
    return min([psutil.virtual_memory().available, *allowed])
