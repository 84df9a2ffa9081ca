"""Install size, time from process start to the first token, and peak memory."""

import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

from ..report import peak_resident_bytes, table
from ..workloads import WORKLOADS, Workload, make_prompts
from . import environments
from .contenders import Contender
from .models import SMALL, prepare
from .process import Worker
from .tables import spread

FIRST_TOKEN = Workload("first token", 1, 64, 1)
SLOW_START_SECONDS = 10  # an engine that takes longer with its caches filled is started only once


@dataclass
class Footprint:
    install_bytes: int
    cold_seconds: float = 0
    warm_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def install_bytes(contender: Contender) -> int:
    """The whole environment, with pip. Ours is installed afresh, without the tools that development needs."""
    environment = contender.environment or environments.LOGITRY
    environment.python()
    size = int(subprocess.check_output(["du", "--summarize", "--block-size=1", environment.folder]).split()[0])
    if environment is environments.LOGITRY:
        environment.delete()
    return size


def _prompts(work: Workload) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(str(prepare(SMALL) / "tokenizer.json"))
    return make_prompts(work, 0, lambda text: tokenizer.encode(text).ids)


def first_token_seconds(contender: Contender, home: Path) -> float:
    model, prompts = prepare(SMALL, contender.form), _prompts(FIRST_TOKEN)
    start = time.perf_counter()
    with closing(Worker(contender, model, [FIRST_TOKEN], home)) as worker:
        worker.run(FIRST_TOKEN, prompts, 0)
        return time.perf_counter() - start


def peak_bytes(contender: Contender) -> int:
    work, model = WORKLOADS["batch"], prepare(SMALL, contender.form)
    Worker(contender, model, [work]).close()  # so that a compiler's memory is not counted
    with closing(Worker(contender, model, [work])) as worker:
        worker.run(work, _prompts(work), 0)
        return peak_resident_bytes(worker.process.pid)


def measure(contenders: list[Contender], repeats: int) -> dict[str, Footprint]:
    results = {contender.label: Footprint(install_bytes(contender)) for contender in contenders}
    with tempfile.TemporaryDirectory() as home:
        for contender in contenders:
            results[contender.label].cold_seconds = first_token_seconds(contender, Path(home))
        for _ in range(repeats):
            for contender in contenders:
                warm = results[contender.label].warm_seconds
                if not warm or warm[0] < SLOW_START_SECONDS:
                    warm.append(first_token_seconds(contender, Path(home)))
    for contender in contenders:
        results[contender.label].peak_bytes = peak_bytes(contender)
    return results


def markdown(results: dict[str, Footprint]) -> str:
    header = ["Engine", "Install", "Start to first token", "The very first time", "Peak memory on `batch`"]
    rows = (
        [
            label,
            f"{result.install_bytes / 1e6:,.0f} MB",
            f"{median(result.warm_seconds):.2f} s {spread(result.warm_seconds)}",
            f"{result.cold_seconds:.1f} s",
            f"{result.peak_bytes / 1e6:,.0f} MB",
        ]
        for label, result in results.items()
    )
    return table(header, rows)
