"""Logitry against the machine's memory bandwidth and peak multiply rate, and int8 against bfloat16."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from logitry import LLM

from . import report
from .arithmetic import LARGE_WEIGHTS, WEIGHT_BYTES, decode_flops, flops
from .ceilings import kernel_share, memory_bandwidth, peak_multiply_rate
from .compare.models import LARGE, prepare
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


def one_row(llm: TimedLLM, rounds: int, weight_bytes: int = WEIGHT_BYTES, model: str = "SmolLM2") -> Result:
    step = partial(llm.step_seconds, prompts_for(llm, 1), greedy(2 * NEW_TOKENS))
    ours, most, share = _against(memory_bandwidth, lambda: weight_bytes / step(), rounds)
    return Result(f"One row of {model}", f"{ours:.1f} of {most:.1f} GB/s", f"{share:.0%}", "85%", share.value >= 0.85)


def one_large_row(form: str, quantization: str | None, _: TimedLLM, rounds: int) -> Result:
    path = prepare(LARGE, form) / "model.gguf" if form.startswith("gguf") else prepare(LARGE)
    # The embedding is tied to the head, so a step reads every weight once.
    weight_bytes = path.stat().st_size if path.is_file() else LARGE_WEIGHTS * (1 if quantization else 2)
    with TimedLLM(str(path), quantization=quantization) as llm:
        return one_row(llm, rounds, weight_bytes, f"Qwen2.5-1.5B's shape in {quantization or form}")


def _multiplying(title: str, rate: Callable[[], float], target: float, rounds: int) -> Result:
    ours, most, share = _against(peak_multiply_rate, rate, rounds)
    return Result(title, f"{ours:.0f} of {most:.0f} GFLOP/s", f"{share:.0%}", f"{target:.0%}", share.value >= target)


def prefill(llm: TimedLLM, rounds: int) -> Result:
    work = WORKLOADS["prefill"]
    return _multiplying("`prefill`", lambda: flops(work) / whole_run(llm, work), 0.9, rounds)


def many_rows(llm: TimedLLM, rounds: int) -> Result:
    work = Workload("", 160, 64, NEW_TOKENS)
    step = partial(llm.step_seconds, prompts_for(llm, work.prompts, work.prompt_tokens), greedy(NEW_TOKENS))
    return _multiplying("Decoding 160 rows", lambda: decode_flops(work) / (NEW_TOKENS - 1) / step(), 0.8, rounds)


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
    "one-row-bfloat16": partial(one_large_row, "bfloat16", None),
    "one-row-int8": partial(one_large_row, "bfloat16", "int8"),
    "one-row-q4_k_m": partial(one_large_row, "gguf-q4_k_m", None),
    "one-row-q4_0": partial(one_large_row, "gguf-q4_0", None),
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
