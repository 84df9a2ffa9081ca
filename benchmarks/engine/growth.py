"""Time and memory at ten times the size, beside the growth of the arithmetic. Also the KV that beams hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import NamedTuple

from logitry import LLM

from ..common import report
from ..common.arithmetic import flops
from ..common.llms import greedy, make_catalog, prompts_for, tiny_llm
from ..common.memory import in_new_process, memory_growth
from ..common.timing import seconds
from ..common.workloads import MODEL, WORKLOADS, Workload


class Cost(NamedTuple):
    seconds: float
    memory: int  # bytes above those of the loaded model
    arithmetic: float
    kv_tokens: int = 0


def _cost(runs: list[Callable[[], object]], llm: LLM, arithmetic: float) -> Cost:
    times = []
    memory = memory_growth(lambda: times.append(seconds(runs[0])))
    kv_tokens = llm.stats()["kv_tokens_peak"]
    return Cost(median(times + [seconds(run) for run in runs[1:]]), memory, arithmetic, kv_tokens)


def generation(work: Workload, rounds: int) -> Cost:
    beams = {"beam_width": work.beam_width} if work.beam_width > 1 else {}
    with LLM(MODEL, device="cpu", speculation="off") as llm:
        llm.generate([0], greedy(2, **beams))
        batches = [prompts_for(llm, work.prompts, work.prompt_tokens, seed) for seed in range(rounds)]
        runs = [partial(llm.generate, batch, greedy(work.new_tokens, **beams), progress=False) for batch in batches]
        return _cost(runs, llm, flops(work))


def catalog(items: int, rounds: int) -> Cost:
    with tiny_llm() as llm:
        return _cost([partial(llm.add_catalog, "items", make_catalog(items))] * rounds, llm, items)


def queue(requests: int, rounds: int) -> Cost:
    """On a tiny model, so that the model's time does not hide the scheduler's."""
    with tiny_llm(max_num_seqs=32, enable_prefix_caching=False) as llm:
        llm.generate([0], greedy(2))
        prompts = [[100 + request] for request in range(requests)]
        return _cost([partial(llm.generate, prompts, greedy(4), progress=False)] * rounds, llm, requests)


@dataclass(frozen=True)
class Case:
    title: str
    size: int
    measure: Callable[[int, int], Cost]


def _varying(field: str, work: Workload, size: int, rounds: int) -> Cost:
    return generation(replace(work, **{field: size}), rounds)


CASES = {
    "rows": Case("Rows", 16, partial(_varying, "prompts", Workload("", 1, 16, 16))),
    "width": Case("Beam width", 32, partial(_varying, "beam_width", Workload("", 1, 64, 8))),
    "prompt": Case("Prompt length", 400, partial(_varying, "prompt_tokens", Workload("", 1, 1, 1))),
    "output": Case("Output length", 50, partial(_varying, "new_tokens", Workload("", 1, 16, 1))),
    "catalog": Case("Catalogue items", 300_000, catalog),
    "waiting": Case("Waiting requests", 2_000, queue),
}


def growth_row(case: Case, small: Cost, large: Cost) -> list[str]:
    return [
        f"{case.title}, {case.size:,} to {10 * case.size:,}",
        f"{large.arithmetic / small.arithmetic:.1f}×",
        f"{small.seconds:.2f} to {large.seconds:.2f} s, {large.seconds / small.seconds:.1f}×",
        f"{small.memory / 1e6:.0f} to {large.memory / 1e6:.0f} MB",
    ]


def beam_kv_row(work: Workload, cost: Cost) -> list[str]:
    copied = work.rows * (work.context - 1)  # the last token is never run
    shared = work.prompts * work.prompt_tokens + work.rows * (work.new_tokens - 1)
    return [f"`{work.name}`", f"{cost.kv_tokens:,}", f"{shared:,}", f"{copied:,}"]


def main() -> None:
    arguments = report.command_line([*CASES, "beam-kv"], rounds=3).parse_args()
    costs = {
        name: [in_new_process(case.measure, size, arguments.rounds) for size in (case.size, 10 * case.size)]
        for name, case in CASES.items()
        if name in arguments.rows
    }
    if costs:
        rows = (growth_row(CASES[name], *pair) for name, pair in costs.items())
        report.save("growth", report.table(["What grows", "Arithmetic", "Time", "Extra memory"], rows), costs)
    if "beam-kv" in arguments.rows:
        rows = [beam_kv_row(work, generation(work, 1)) for work in (WORKLOADS["beam"], WORKLOADS["wide"])]
        header = ["Workload", "Peak KV tokens", "If only the prompt were shared", "If each beam had a copy"]
        report.save("beam-kv", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
