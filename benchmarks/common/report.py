"""A benchmark's command line, and its figures: a Markdown table on standard output, and files in results/."""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parents[1] / "results"
THREADS = len(os.sched_getaffinity(0))


def machine() -> str:
    info = dict(re.findall(r"^([\w ]+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    extensions = [flag for flag in ("avx2", "avx512_bf16", "amx_bf16") if flag in info.get("flags", "").split()]
    processor = info.get("model name", platform.machine())
    return f"{processor} ({', '.join(extensions)}), {THREADS} cores, Python {platform.python_version()}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def save(name: str, markdown: str, data: Any) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(markdown, encoding="utf-8")
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine(), "results": data}, indent=1))
    print(markdown, flush=True)


def command_line(rows: Iterable[str] = (), rounds: int | None = None) -> argparse.ArgumentParser:
    """The running benchmark's, with `--rows` if it can measure some alone, and `--rounds` if it repeats them."""
    main = sys.modules["__main__"]
    command = f"python -m {main.__spec__.name.removesuffix('.__main__')}"
    parser = argparse.ArgumentParser(command, description=main.__doc__)
    if names := list(rows):
        parser.add_argument("--rows", nargs="+", choices=names, default=names)
    if rounds:
        parser.add_argument("--rounds", type=int, choices=range(1, 1001), default=rounds, metavar="N")
    return parser
