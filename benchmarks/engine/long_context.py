"""Prefill and decoding far into a context, with the KV cache in 16 and in 8 bits. The shape is SmolLM2-135M's."""

from contextlib import ExitStack
from functools import partial

import numpy as np

from ..common import report
from ..common.arithmetic import SHAPE, flops
from ..common.llms import greedy, tiny_llm
from ..common.memory import memory_growth
from ..common.timing import Estimate, interleave, seconds
from ..common.workloads import VOCABULARY, Workload

NEW_TOKENS = 17


def measure(length: int, rounds: int) -> list[list[str]]:
    prompts, rows, steps = [np.random.default_rng(0).integers(3, VOCABULARY, length).tolist()], [], {}
    with ExitStack() as stack:
        for dtype in ("auto", "int8"):
            config = SHAPE | {"max_position_embeddings": length + NEW_TOKENS}
            llm, took = stack.enter_context(tiny_llm(config, kv_cache_dtype=dtype)), []
            llm.generate([[1] * 512], greedy(1), progress=False)  # so that only the cache has yet to grow
            prefill = partial(llm.generate, prompts, greedy(1), progress=False)
            memory = memory_growth(lambda: took.append(seconds(prefill)))  # noqa: B023
            rate = f"{length / took[0]:,.0f} tok/s, {flops(Workload('', 1, length, 1)) / took[0] / 1e9:.0f} GFLOP/s"
            rows.append([f"{length:,}", dtype, rate, f"{memory / 1e6:.0f} MB"])
            steps[dtype] = partial(llm.step_seconds, prompts, greedy(NEW_TOKENS))
        wide, narrow = interleave(steps, rounds).values()
    rows[0] += [f"{1e3 * np.median(wide):.1f} ms", ""]
    rows[1] += [f"{1e3 * np.median(narrow):.1f} ms", f"{Estimate.of(wide / narrow):.2f}"]
    return rows


def main() -> None:
    parser = report.command_line(rounds=9)
    parser.add_argument("--lengths", type=int, nargs="+", default=[4096, 16384, 32768])
    arguments = parser.parse_args()
    rows = [row for length in arguments.lengths for row in measure(length, arguments.rounds)]
    header = ["Tokens", "`kv_cache_dtype`", "Prefill (1 run)", "Memory added", "A step", "Times faster (95% interval)"]
    report.save("long_context", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
