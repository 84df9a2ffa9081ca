"""One module per engine. Each defines `Engine`, and is imported only inside that engine's own environment."""

from dataclasses import dataclass
from typing import Protocol

from ...common.workloads import Workload


@dataclass(frozen=True)
class Setup:
    model: str  # the checkpoint's folder, already in the engine's own format
    dtype: str
    threads: int
    speculates: bool  # by looking the output's end up in the prompt
    workloads: list[Workload]  # all that will be asked, for engines that reserve their memory ahead


@dataclass(frozen=True)
class Job:
    workload: Workload
    prompts: list[list[int]]
    bias: dict[int, float]


@dataclass(frozen=True)
class Answer:
    outputs: list[list[int]]  # generated ids, prompt by prompt
    cached_tokens: int = 0  # the most that one prompt took from a prefix cache; 0 where there is no such cache
    seconds: float | None = None  # where the engine must time itself


class Adapter(Protocol):
    version: str
    settings: str  # what a reader of the figures should know about how the engine ran

    def generate(self, job: Job) -> Answer: ...
