"""Resident memory, as Linux counts it."""

import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

Figure = TypeVar("Figure")


def peak_resident_bytes(process: int | str = "self") -> int:
    """Mapped files count."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


def restart_peak(process: int | str = "self") -> None:
    """From the present size."""
    Path(f"/proc/{process}/clear_refs").write_text("5")


def memory_growth(work: Callable[[], object]) -> int:
    """By how many bytes the process's resident memory rises, at most, during `work`."""
    restart_peak()
    before = peak_resident_bytes()
    work()
    return peak_resident_bytes() - before


def in_new_process(measure: Callable[..., Figure], *arguments: object) -> Figure:
    """Memory that an earlier run left with the allocator would hide the growth."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()
