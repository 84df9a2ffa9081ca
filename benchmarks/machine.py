"""Logitry against the machine's memory bandwidth and peak multiply rate, and int8 against bfloat16."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from logitry import LLM

from . import report
from .arithmetic import WEIGHT_BYTES, decode_flops, flops
from .ceilings import kernel_share, memory_bandwidth, peak_multiply_rate
from .timing import Estimate, TimedLLM, greedy, interleave, prompts_for, seconds
from .workloads import MODEL, WORKLOADS, Workload

NEW_TOKENS = 17
_seeds: Iterator[int] = count(1)


class Result(NamedTuple):
    work: str
    measured: str
    outcome: str
    target: str
    met: bool


def whole_run(llm: LLM, work: Workload) -> float:
    """Seconds from end to end, on prompts that no cache has seen."""
    prompts = prompts_for(llm, work.prompts, work.prompt_tokens, next(_seeds))
    return seconds(partial(llm.generate, prompts, greedy(work.new_tokens), progress=False))


def _against(ceiling: Callable[[int], float], rate: Callable[[], float], rounds: int) -> tuple[float, float, Estimate]:
    """Our rate and the ceiling, in thousands of millions, and the share."""
    ours, most = interleave({"ours": rate, "ceiling": partial(ceiling, report.THREADS)}, rounds).values()
    return np.median(ours) / 1e9, np.median(most) / 1e9, Estimate.of(ours / most)


def one_row(llm: TimedLLM, rounds: int) -> Result:
    step = partial(llm.step_seconds, prompts_for(llm, 1), greedy(2 * NEW_TOKENS))
    ours, most, share = _against(memory_bandwidth, lambda: WEIGHT_BYTES / step(), rounds)
    return Result("Decoding one row", f"{ours:.1f} of {most:.1f} GB/s", f"{share:.0%}", "85%", share.value >= 0.85)


def _multiplying(title: str, rate: Callable[[], float], rounds: int) -> Result:
    ours, most, share = _against(peak_multiply_rate, rate, rounds)
    return Result(title, f"{ours:.0f} of {most:.0f} GFLOP/s", f"{share:.0%}", "70%", share.value >= 0.7)


def prefill(llm: TimedLLM, rounds: int) -> Result:
    work = WORKLOADS["prefill"]
    return _multiplying("`prefill`", lambda: flops(work) / whole_run(llm, work), rounds)


def many_rows(llm: TimedLLM, rounds: int) -> Result:
    work = Workload("", 160, 64, NEW_TOKENS)
    step = partial(llm.step_seconds, prompts_for(llm, work.prompts, work.prompt_tokens), greedy(NEW_TOKENS))
    return _multiplying("Decoding 160 rows", lambda: decode_flops(work) / (NEW_TOKENS - 1) / step(), rounds)


def outside_kernels(llm: TimedLLM, rounds: int) -> Result:
    decode = partial(llm.generate, prompts_for(llm, 32), greedy(64), progress=False)
    share = Estimate.of(1 - interleave({"": partial(kernel_share, llm, decode)}, rounds)[""])
    return Result("Time outside the kernels, 32 rows", "", f"{share:.1%}", "under 2%", share.value < 0.02)


def int8(name: str, target: float, llm: TimedLLM, rounds: int) -> Result:
    with LLM(MODEL, device="cpu", quantization="int8", speculation="off") as quantised:
        runs = {engine: partial(whole_run, engine, WORKLOADS[name]) for engine in (llm, quantised)}
        wide, narrow = interleave(runs, rounds).values()
    gain, measured = Estimate.of(wide / narrow), f"{np.median(narrow):.2f} s against {np.median(wide):.2f} s"
    return Result(f"int8 against bfloat16, `{name}`", measured, f"{gain:.2f}", f"{target} times", gain.value >= target)


ROWS = {
    "one-row": one_row,
    "prefill": prefill,
    "160-rows": many_rows,
    "outside-kernels": outside_kernels,
    "int8-single": partial(int8, "single", 1.6),
    "int8-batch": partial(int8, "batch", 1.4),
    "int8-prefill": partial(int8, "prefill", 1.4),
}


def main() -> None:
    arguments = report.arguments(__doc__, ROWS, rounds=5)
    with TimedLLM() as llm:
        results = [ROWS[name](llm, arguments.rounds) for name in arguments.rows]
    rows = ([*result[:3], result.target + ("" if result.met else ", missed")] for result in results)
    report.save("machine", report.table(["Work", "Measured", "Result (95% interval)", "Target"], rows), results)


if __name__ == "__main__":
    main()
