"""Catalogues: the time and memory to build one, and a search of width 256 over a million items beside transformers."""

from collections import defaultdict
from functools import partial

import numpy as np

from logitry import LLM

from ..common import report
from ..common.llms import greedy, make_catalog, prompts_for
from ..common.memory import memory_growth
from ..common.timing import seconds
from ..common.workloads import MODEL

WIDTH = 256
SIZES = {"build": 1_000_000, "build-ten-million": 10_000_000}


def build(llm: LLM, size: int, rounds: int) -> list[str]:
    add = partial(llm.add_catalog, "items", make_catalog(size))
    memory = memory_growth(add)
    time = np.median([seconds(add) for _ in range(rounds)])
    llm.remove_catalog("items")
    return [f"Building {size:,} items", f"{time:.2f} s, and {memory / 1e6:,.0f} MB at the peak"]


def transformers_search(items: np.ndarray, prompt: list[int]) -> tuple[float, list[list[int]]]:
    """Its seconds and the items found. The table of allowed tokens is built outside the timing, as ours is."""
    import torch
    from transformers import AutoModelForCausalLM

    allowed = defaultdict(set)
    for item in map(tuple, items.tolist()):
        for depth, token in enumerate(item):
            allowed[item[:depth]].add(token)
    table = {prefix: list(tokens) for prefix, tokens in allowed.items()}
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    found = []

    def run(width: int) -> None:
        found[:] = model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
            max_new_tokens=items.shape[1],
            num_beams=width,
            num_return_sequences=width,
            prefix_allowed_tokens_fn=lambda _, ids: table[tuple(ids[len(prompt) :].tolist())],
        )[:, len(prompt) :].tolist()

    run(2)
    return seconds(partial(run, WIDTH)), found


def search(llm: LLM, rounds: int) -> list[str]:
    items = make_catalog(SIZES["build"])
    llm.add_catalog("items", items)
    params = greedy(items.shape[1], beam_width=WIDTH, n=WIDTH, guided_catalog="items")
    first, *prompts = prompts_for(llm, 1 + rounds)
    [result] = llm.generate(first, params)
    ours = np.median([seconds(partial(llm.generate, prompt, params, progress=False)) for prompt in prompts])
    theirs, found = transformers_search(items, first)
    shared = sum(list(output.token_ids) in found for output in result.outputs)
    outcome = f"{ours:.2f} s; transformers {theirs:.1f} s (1 run), {theirs / ours:.0f} times as long"
    return [f"Width {WIDTH} over {len(items):,} items", f"{outcome}; {shared} of the {WIDTH} items are the same"]


def main() -> None:
    arguments = report.command_line([*SIZES, "search"], rounds=3).parse_args()
    with LLM(MODEL, device="cpu", speculation="off") as llm:
        rows = [
            build(llm, SIZES[name], arguments.rounds) if name in SIZES else search(llm, arguments.rounds)
            for name in arguments.rows
        ]
    report.save("catalog", report.table(["Work", "Result"], rows), rows)


if __name__ == "__main__":
    main()
