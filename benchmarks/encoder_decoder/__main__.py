"""Translation and summaries against CTranslate2 and transformers, each at its best batch size."""

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from transformers import AutoTokenizer, GenerationConfig

from ..common import report
from ..common.timing import Estimate, fastest_settings, interleave
from ..peers import environments
from ..peers.models import prepare
from ..peers.process import Process
from .tasks import TASKS

_ENVIRONMENTS = {"ctranslate2": environments.CTRANSLATE2, "transformers": environments.TRANSFORMERS}
_BATCHES = {"translate": (16, 64), "summarise": (2, 4)}
_PARTS = {"": ("float32", "bfloat16"), "-int8": ("int8",)}


class Engine(Process):
    """It is warmed by the first of its sources."""

    def __init__(self, stack: ExitStack, name: str, sources: list[list[int]], **setup: Any) -> None:
        setup["threads"] = report.THREADS
        super().__init__(stack, f"{__package__}.engines", name, setup, _ENVIRONMENTS.get(name))
        self._sources, self.outputs = sources, []
        self.ask(sources=sources[:1])

    def seconds(self) -> float:
        reply = self.ask(sources=self._sources)
        self.outputs = reply["outputs"]
        return reply["seconds"]


def _trial(start: partial[Engine], **settings: Any) -> float:
    with ExitStack() as stack:
        seconds = start(stack, **settings).seconds()
    print(f"{start.keywords['name']}, {start.keywords['dtype']}, {settings}: {seconds:.2f} s", file=sys.stderr)
    return seconds


def measure(name: str, weights: tuple[str, ...], rounds: int) -> list[list[str]]:
    task = TASKS[name]
    model = task.model.partition("/")[2]
    folder, converted = str(prepare(model)), str(prepare(model, "ctranslate2-float32"))
    sources = AutoTokenizer.from_pretrained(folder)(task.texts).input_ids
    own = GenerationConfig.from_pretrained(folder).to_diff_dict()
    shared = {"sources": sources, "folder": folder, "settings": task.settings}
    theirs = shared | {"folder": converted, "settings": own | task.settings}
    batches = {"batch": _BATCHES[name]}
    ways = {"with_mkl": (False, True), "in_replicas": (False, True), **batches}
    starts = {}
    for engine, dtype, setup, choices in [
        *(("logitry", dtype, shared, {}) for dtype in weights),
        *(("ctranslate2", dtype, theirs, ways) for dtype in ("float32", "int8")),
        ("transformers", "float32", shared, batches),
    ]:
        if dtype in weights:
            start = partial(Engine, name=engine, dtype=dtype, **setup)
            starts[engine, dtype] = partial(start, **fastest_settings(partial(_trial, start), choices))
    with ExitStack() as stack:
        engines = {key: start(stack) for key, start in starts.items()}
        times = interleave({key: engine.seconds for key, engine in engines.items()}, rounds)
        reference = engines.get(("logitry", "float32")) or Engine(stack, "logitry", dtype="float32", **shared)
        reference.seconds()
    rows = []
    for (engine, dtype), each in times.items():
        ratio, outputs = Estimate.of(each / times["logitry", dtype]), engines[engine, dtype].outputs
        lead = "" if engine == "logitry" else f"{ratio:.2f}"
        same = sum(ours == other for ours, other in zip(outputs, reference.outputs, strict=True))
        work = [f"{np.median(each):.2f} s", f"{sum(map(len, outputs)):,}", f"{same} of {len(outputs)}"]
        rows.append([name, engine, dtype, *work, lead])
    return rows


def main() -> None:
    works = {name + suffix: (name, weights) for name in TASKS for suffix, weights in _PARTS.items()}
    arguments = report.command_line(works, rounds=3).parse_args()
    rows = [row for name in arguments.rows for row in measure(*works[name], arguments.rounds)]
    header = ["Work", "Engine", "Weights", "Time", "Tokens", "As Logitry's in float32", "Logitry's lead"]
    report.save("encoder-decoder", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
