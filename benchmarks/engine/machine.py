"""Logitry against the machine's memory bandwidth and peak multiply rate, and int8 against bfloat16."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from logitry import LLM
from logitry.backends.native.compiler.target import host_target
from logitry.backends.native.constants import PANEL
from logitry.backends.native.formats import formats_for
from logitry.models import open_checkpoint

from ..common import report
from ..common.arithmetic import decode_flops, flops
from ..common.llms import TimedLLM, greedy, prompts_for
from ..common.timing import Estimate, interleave, seconds
from ..common.workloads import MODEL, WORKLOADS, Workload
from ..peers.models import SMALL, SMOLLM3, gguf_file, prepare
from .ceilings import kernel_share, memory_bandwidth, peak_multiply_rate

NEW_TOKENS = 17
_SIXTEEN_BITS = "bfloat12" if host_target().has("avx2") else "bfloat16"
_seeds: Iterator[int] = count(1)


class Result(NamedTuple):
    work: str
    measured: str
    outcome: str


def whole_run(llm: LLM, work: Workload) -> float:
    """Seconds from end to end, on prompts that no cache has seen."""
    prompts = prompts_for(llm, work.prompts, work.prompt_tokens, next(_seeds))
    return seconds(partial(llm.generate, prompts, greedy(work.new_tokens), progress=False))


def _against(ceiling: Callable[[int], float], rate: Callable[[], float], rounds: int) -> tuple[float, float, Estimate]:
    """Our rate and the ceiling, in thousands of millions, and the share."""
    ours, most = interleave({"ours": rate, "ceiling": partial(ceiling, report.THREADS)}, rounds).values()
    return np.median(ours) / 1e9, np.median(most) / 1e9, Estimate.of(ours / most)


def one_row(model: str, kind: str, _: TimedLLM, rounds: int) -> Result:
    """The embedding is tied to the head, so a step reads every weight once."""
    if kind.startswith("Q"):
        path = gguf_file(model, kind)
        weight_bytes = path.stat().st_size
    else:
        path, square_bytes = prepare(model), formats_for(host_target())[kind].square_bytes
        weight_bytes = open_checkpoint(path).model.parameters * square_bytes // PANEL**2
    with TimedLLM(str(path), quantization="int8" if kind == "int8" else None) as llm:
        step = partial(llm.step_seconds, prompts_for(llm, 1, 16), greedy(NEW_TOKENS))
        ours, most, share = _against(memory_bandwidth, lambda: weight_bytes / step(), rounds)
    return Result(f"One row of {model} in {kind}", f"{ours:.1f} of {most:.1f} GB/s", f"{share:.0%}")


def _multiplying(title: str, rate: Callable[[], float], rounds: int) -> Result:
    ours, most, share = _against(peak_multiply_rate, rate, rounds)
    return Result(title, f"{ours:.0f} of {most:.0f} GFLOP/s", f"{share:.0%}")


def prefill(llm: TimedLLM, rounds: int) -> Result:
    work = WORKLOADS["prefill"]
    return _multiplying("`prefill`", lambda: flops(work) / whole_run(llm, work), rounds)


def many_rows(llm: TimedLLM, rounds: int) -> Result:
    work = Workload("", 160, 64, NEW_TOKENS)
    step = partial(llm.step_seconds, prompts_for(llm, work.prompts, work.prompt_tokens), greedy(NEW_TOKENS))
    return _multiplying("Decoding 160 rows", lambda: decode_flops(work) / (NEW_TOKENS - 1) / step(), rounds)


def outside_kernels(llm: TimedLLM, rounds: int) -> Result:
    decode = partial(llm.generate, prompts_for(llm, 32), greedy(64), progress=False)
    share = Estimate.of(1 - interleave({"": partial(kernel_share, decode)}, rounds)[""])
    return Result("Time outside the kernels, 32 rows", "", f"{share:.1%}")


def int8(name: str, llm: TimedLLM, rounds: int) -> Result:
    with LLM(MODEL, device="cpu", quantization="int8", speculation="off") as quantised:
        runs = {engine: partial(whole_run, engine, WORKLOADS[name]) for engine in (llm, quantised)}
        wide, narrow = interleave(runs, rounds).values()
    gain, measured = Estimate.of(wide / narrow), f"{np.median(narrow):.2f} s against {np.median(wide):.2f} s"
    return Result(f"int8 against bfloat16, `{name}`", measured, f"{gain:.2f}")


ROWS = {
    "one-row-small": partial(one_row, SMALL, _SIXTEEN_BITS),
    "one-row-bfloat16": partial(one_row, SMOLLM3, _SIXTEEN_BITS),
    **{f"one-row-{kind.lower()}": partial(one_row, SMOLLM3, kind) for kind in ("int8", "Q8_0", "Q4_K_M", "Q2_K")},
    "prefill": prefill,
    "160-rows": many_rows,
    "outside-kernels": outside_kernels,
    **{f"int8-{name}": partial(int8, name) for name in ("single", "batch", "prefill")},
}


def main() -> None:
    arguments = report.command_line(ROWS, rounds=5).parse_args()
    with TimedLLM() as llm:
        results = [ROWS[name](llm, arguments.rounds) for name in arguments.rows]
    report.save("machine", report.table(["Work", "Measured", "Result (95% interval)"], results), results)


if __name__ == "__main__":
    main()
