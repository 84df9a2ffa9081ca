"""What a logit bias costs for one row in one step, three ways: a Python loop, a cached `index_add_`, and ours."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from . import report
from .timing import Estimate, greedy, interleave, seconds, tiny_llm
from .workloads import BIAS_SIZES, VOCABULARY, make_bias

ROWS = 32
NEW_TOKENS = 17


def python_loop(bias: dict[int, float]) -> Callable[[], float]:
    logits = torch.zeros(VOCABULARY)

    def add() -> None:
        for token, value in bias.items():
            logits[token] += value

    return partial(seconds, add)


def index_add(bias: dict[int, float]) -> Callable[[], float]:
    """One call for the whole batch, with its indices built beforehand and the logits fresh in the cache."""
    logits = torch.zeros(ROWS * VOCABULARY)
    indices = (torch.arange(ROWS)[:, None] * VOCABULARY + torch.tensor(sorted(bias))).flatten()
    values = torch.tensor([bias[token] for token in sorted(bias)]).repeat(ROWS)
    return lambda: min(seconds(partial(logits.index_add_, 0, indices, values)) for _ in range(3)) / ROWS


def main() -> None:
    arguments = report.arguments(__doc__, map(str, BIAS_SIZES), rounds=100)
    biases = {int(size): make_bias(int(size)) for size in arguments.rows}
    prompts = [[100 + row] for row in range(ROWS)]
    # Ours is fused with the selection, so it is the difference between steps with and without it.
    with tiny_llm() as llm:
        params = {size: greedy(NEW_TOKENS, logit_bias=bias) for size, bias in (biases | {0: None}).items()}
        steps = interleave(
            {size: partial(llm.step_seconds, prompts, params[size]) for size in params}, arguments.rounds
        )
    results, rows = {}, []
    for size, bias in biases.items():
        times = interleave({"loop": python_loop(bias), "index_add_": index_add(bias)}, rounds=7)
        loop, cached = (float(np.median(values)) * 1e6 for values in times.values())
        ours = Estimate.of((steps[size] - steps[0]) / ROWS * 1e6)
        results[size] = {"loop": loop, "index_add_": cached, "ours": ours}
        rows.append([f"{size:,}", f"{loop:,.0f}", f"{cached:.2f}", f"{ours:.2f}"])
    header = ["Entries", "Python loop, µs", "Cached `index_add_`, µs", "Logitry, µs (95% interval)"]
    report.save("bias", report.table(header, rows), results)


if __name__ == "__main__":
    main()
