"""Speculation on against off, prefill included. Every text is new to the engine."""

import difflib
import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from logitry import LLM, SamplingParams

from ..common import report
from ..common.texts import EXTRACT_SCHEMA, chat, edit_chat, extract_chat, prose
from ..common.timing import Estimate
from ..common.workloads import MODEL, WORKLOADS, make_bias
from ..compare.adapters import Job
from ..compare.adapters.logitry import sampling_params
from ..peers.models import SMALL, gguf_file

Work = tuple[list[list[int]], SamplingParams]
Maker = Callable[[LLM, int], Work]


def edit(llm: LLM, seed: int) -> Work:
    return [llm.tokenize(edit_chat(seed))], SamplingParams(temperature=0, max_tokens=400, stop=["```"])


def extract(llm: LLM, seed: int) -> Work:
    return [llm.tokenize(extract_chat(seed))], SamplingParams(temperature=0, max_tokens=150, guided_json=EXTRACT_SCHEMA)


def on_prose(name: str, llm: LLM, seed: int) -> Work:
    work = WORKLOADS[name]
    texts = [prose(f"{name} {seed} {index}", work.prompt_tokens // 30) for index in range(work.prompts)]
    if work.json:
        prompts = [llm.tokenize(chat(f"{text:.150}\nDescribe its author in JSON.")) for text in texts]
    else:
        prompts = [llm.tokenize(text)[: work.prompt_tokens] for text in texts]
    return prompts, replace(sampling_params(Job(work, prompts, make_bias(work.bias_entries))), seed=seed)


_ITSELF_IN_4_BITS = "Q4_K_M"
# The model, its draft model, and the work.
ROWS: dict[str, tuple[str, str | None, Maker]] = {
    "edit": (MODEL, None, edit),
    "extract": (MODEL, None, extract),
    **{name: (MODEL, None, functools.partial(on_prose, name)) for name in WORKLOADS if name not in ("long", "edit")},
    "distilgpt2": ("openai-community/gpt2", "distilbert/distilgpt2", functools.partial(on_prose, "single")),
    "4-bit": (MODEL, _ITSELF_IN_4_BITS, functools.partial(on_prose, "single")),
}


def copied_share(prompt: list[int], output: list[int]) -> float:
    """Of the output's tokens, those in runs of four or more that the prompt has in the same order."""
    blocks = difflib.SequenceMatcher(None, prompt, output, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size >= 4) / len(output)


def compare(model: str, draft_model: str | None, make: Maker, rounds: int) -> dict[str, Any]:
    figures: dict[str, Any] = {"ratios": [], "copied": []}
    if draft_model == _ITSELF_IN_4_BITS:
        draft_model = str(gguf_file(SMALL, _ITSELF_IN_4_BITS))
    options = {"device": "cpu", "kv_cache_tokens": 8192}
    with LLM(model, speculation="off", **options) as plain, LLM(model, draft_model=draft_model, **options) as quick:
        for llm in plain, quick:  # the grammar is compiled, and the memory touched
            prompts, params = make(llm, rounds)
            llm.generate(prompts, replace(params, max_tokens=1, min_tokens=0), progress=False)
        for seed in range(rounds):
            (prompts, params), outputs, times = make(plain, seed), {}, {}
            for llm in (plain, quick) if seed % 2 else (quick, plain):
                start = time.perf_counter()
                outputs[llm] = [result.outputs for result in llm.generate(prompts, params, progress=False)]
                times[llm] = time.perf_counter() - start
            if outputs[plain] != outputs[quick]:
                raise RuntimeError("speculation changed an output")
            figures["ratios"].append(times[plain] / times[quick])
            figures["copied"].append(copied_share(prompts[0], outputs[plain][0][0].token_ids))
        stats = quick.stats()
    return figures | {
        name: stats[f"tokens_{name}_total"] / stats["generation_tokens_total"] for name in ("proposed", "accepted")
    }


def main() -> None:
    arguments = report.command_line(ROWS, rounds=7).parse_args()
    results = {name: compare(*ROWS[name], arguments.rounds) for name in arguments.rows}
    header = ["Work", "Times faster (95% interval)", "Proposed, for each token", "Accepted", "Copied from the prompt"]
    rows = [
        [f"`{name}`", f"{Estimate.of(np.array(each['ratios'])):.2f}", *(f"{np.mean(each[key]):.0%}" for key in keys)]
        for name, each in results.items()
        for keys in [("proposed", "accepted", "copied")]
    ]
    report.save("speculation", report.table(header, rows), results)


if __name__ == "__main__":
    main()
