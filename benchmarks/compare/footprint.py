"""Install size, time from process start to the first token, and peak memory."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ..common.memory import peak_resident_bytes
from ..common.report import table
from ..common.workloads import WORKLOADS, Workload
from ..peers import environments
from ..peers.models import SMALL, prepare
from .contenders import Contender
from .process import Worker
from .tables import spread
from .turns import prompts_of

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


def first_token_seconds(contender: Contender, home: Path) -> float:
    model, prompts = prepare(SMALL, contender.form), prompts_of(FIRST_TOKEN)
    start = time.perf_counter()
    with ExitStack() as stack:
        Worker(stack, contender, model, [FIRST_TOKEN], home).run(FIRST_TOKEN, prompts, 0)
        return time.perf_counter() - start


def peak_bytes(contender: Contender) -> int:
    work, model = WORKLOADS["batch"], prepare(SMALL, contender.form)
    with ExitStack() as stack:
        Worker(stack, contender, model, [work])  # so that a compiler's memory is not counted
    with ExitStack() as stack:
        worker = Worker(stack, contender, model, [work])
        worker.run(work, prompts_of(work), 0)
        return peak_resident_bytes(worker.pid)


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
