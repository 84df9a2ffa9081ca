"""The speed of transcribing. The default sizes are quick, and the full ones are --recordings 32 --minutes 10."""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..common import report
from ..common.timing import Estimate, fastest_settings, first_settings, interleave
from ..peers.environments import CACHE
from .processes import FASTER_WHISPER, OURS, WHISPER_CPP, Engine
from .recordings import Recording, at_model_rate, joined, paths, spoken
from .scoring import word_errors

_WIDTHS = {"short": 5, "long": 5, "one": 1}
_TUNED = CACHE / "speech-settings.json"


def _ways(engine: str, row: str) -> dict[str, tuple[Any, ...]]:
    """A peer's settings. The first of each stands until --tune has found a better one."""
    if engine != FASTER_WHISPER:
        return {"flash_attention": (True, False)} if engine == WHISPER_CPP else {}
    own = {"short": {"in_replicas": (True, False), "batch": (0, 8)}, "long": {"batch": (8, 16, 0)}, "one": {}}
    return {"with_mkl": (False, True), **own[row]}


def _settings(
    row: str, engine: str, dtype: str, files: list[str], brief: Recording, arguments: argparse.Namespace
) -> dict[str, Any]:
    """With --tune, the fastest. They are kept for later runs on this machine."""

    def trial(**settings: Any) -> float:
        with ExitStack() as stack:
            started = Engine(stack, engine, arguments.model, dtype, **settings)
            started.seconds(paths([brief]), width=_WIDTHS[row])
            seconds = started.seconds(files, width=_WIDTHS[row])
        print(f"{row}, {engine}, {dtype}, {settings}: {seconds:.2f} s", file=sys.stderr)
        return seconds

    key, ways = f"{report.machine()}, {arguments.model}, {row}, {engine}, {dtype}", _ways(engine, row)
    known = json.loads(_TUNED.read_bytes()) if _TUNED.exists() else {}
    if arguments.tune:
        known[key] = fastest_settings(trial, ways)
        _TUNED.write_text(json.dumps(known, indent=1))
    return known.get(key) or first_settings(ways)


def measure(
    row: str, dtype: str, work: list[Recording], brief: Recording, arguments: argparse.Namespace
) -> list[list[str]]:
    """The engines take turns, each warmed by the `brief` recording."""
    files = paths(work)
    settings = {name: _settings(row, name, dtype, files, brief, arguments) for name in arguments.engines}
    with ExitStack() as stack:
        engines = {name: Engine(stack, name, arguments.model, dtype, **ways) for name, ways in settings.items()}
        for engine in engines.values():
            engine.seconds(paths([brief]), width=_WIDTHS[row])
        runs = {name: partial(engine.seconds, files, width=_WIDTHS[row]) for name, engine in engines.items()}
        times = interleave(runs, arguments.rounds, warm_ups=0)
    sound, lines = sum(each.seconds for each in work), []
    for name, each in times.items():
        lead = f"{Estimate.of(each / times[OURS]):.2f}" if name != OURS and OURS in times else ""
        ways = ", ".join(f"{way} {value}" for way, value in settings[name].items())
        speed = [f"{Estimate.of(each):.2f} s", f"{sound / np.median(each):.1f}"]
        label = f"{row}: {len(work)} of {sound / len(work):.0f} s"
        lines.append([label, name, dtype, ways, *speed, word_errors(work, engines[name].texts), lead])
        print(*lines[-1], sep=" | ", file=sys.stderr)
    return lines


def main() -> None:
    parser = report.command_line(_WIDTHS, rounds=3)
    parser.add_argument(
        "--engines", nargs="+", choices=[OURS, FASTER_WHISPER, WHISPER_CPP], default=[OURS, FASTER_WHISPER]
    )
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16", "int8"], default=["float32", "int8"])
    parser.add_argument("--model", default="base", help="The size of openai/whisper.")
    parser.add_argument("--recordings", type=int, default=8, help="In the row `short`.")
    parser.add_argument("--minutes", type=float, default=2, help="In the row `long`.")
    parser.add_argument("--tune", action="store_true", help="First find the peers' fastest settings.")
    arguments = parser.parse_args()
    if "bfloat16" in arguments.dtypes and arguments.engines != [OURS]:
        parser.error("bfloat16 goes with --engines logitry")
    with tempfile.TemporaryDirectory() as name:
        short = at_model_rate(spoken()[: arguments.recordings], folder := Path(name))
        [brief] = at_model_rate([next(each for each in spoken() if 3 < each.seconds < 6)], folder)
        works = {"short": short, "long": [joined(arguments.minutes, folder)], "one": [brief]}
        rows = [(row, dtype) for row in arguments.rows for dtype in arguments.dtypes]
        lines = [line for row, dtype in rows for line in measure(row, dtype, works[row], brief, arguments)]
    header = ["Work", "Engine", "Weights", "Settings", "Time", "Times real time", "Word errors", "Logitry's lead"]
    report.save("speech", report.table(header, lines), lines)


if __name__ == "__main__":
    main()
