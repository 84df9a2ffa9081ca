"""One contender in its process."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..common.report import THREADS
from ..common.workloads import Workload
from ..peers.process import Process
from ..peers.sandbox import HOME
from .contenders import Contender


class Worker(Process):
    def __init__(
        self, stack: ExitStack, contender: Contender, model: Path, workloads: list[Workload], home: Path = HOME
    ) -> None:
        self.contender = contender
        self.about: dict[str, str] = {}  # its version and settings, once it has run
        folder = str(contender.environment.folder) if contender.environment else ""
        variables = {name: value.replace("{env}", folder) for name, value in contender.variables.items()}
        setup = {"model": str(model), "dtype": contender.dtype, "threads": THREADS, "speculates": contender.speculates}
        setup["workloads"] = [asdict(work) for work in workloads]
        super().__init__(stack, f"{__package__}.engines", contender.name, setup, contender.environment, variables, home)

    def run(self, work: Workload, prompts: list[list[int]], seed: int) -> dict[str, Any]:
        reply = self.ask(workload=asdict(work), prompts=prompts, seed=seed)
        self.about = reply.pop("about")
        return reply
