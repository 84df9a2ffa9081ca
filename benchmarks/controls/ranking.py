"""`rank` against a prefill and against transformers; filters, updates and x-catalog over a million items; tables."""

import itertools
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from logitry import LLM

from ..common import report
from ..common.llms import TINY_CONFIG, TimedLLM, greedy, make_catalog, prompts_for, without_weights
from ..common.timing import Estimate, interleave, seconds
from ..common.workloads import MODEL

ITEMS, WIDTH, CHANGED = 1_000_000, 256, 1000
PROMPTS, PROMPT_TOKENS, CANDIDATES = 8, 200, 100
Rows = Iterator[list[str]]
# A child's peak starts from its parent's, so a small parent goes between.
_PRINT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def words(llm: LLM) -> list[str]:
    """Each is one token after a space."""
    pieces = (llm.detokenize([token]) for token in range(1000, 20_000))
    return [piece[1:] for piece in pieces if piece[0] == " " and piece[1:].isalpha() and piece.isascii()]


def phrases(vocabulary: list[str], lengths: list[int]) -> list[str]:
    rng = random.Random(0)
    return [" ".join(rng.choices(vocabulary, k=length)) for length in lengths]


def candidates(llm: LLM) -> list[str]:
    return phrases(words(llm), [1 + index % 5 for index in range(CANDIDATES)])


def rank_seconds(llm: LLM, texts: list[str], seed: int) -> float:
    return seconds(partial(llm.rank, prompts_for(llm, PROMPTS, PROMPT_TOKENS, seed), texts))


def rank(llm: TimedLLM, rounds: int) -> Rows:
    texts, seeds = candidates(llm), itertools.count()
    spelled = [tuple(llm.tokenize(f" {text}")) for text in texts]
    length = PROMPT_TOKENS + len({tokens[: end + 1] for tokens in spelled for end in range(len(tokens))})

    def prefill() -> float:
        return seconds(partial(llm.generate, prompts_for(llm, PROMPTS, length, next(seeds)), greedy(1), progress=False))

    times = interleave({"rank": lambda: rank_seconds(llm, texts, next(seeds)), "prefill": prefill}, rounds)
    rate = Estimate.of(times["prefill"] / times["rank"])
    yield [
        f"`rank`, against a prefill of {PROMPTS} × {length} tokens",
        f"{np.median(times['rank']):.2f} s, {rate:.0%} of its rate",
    ]


def rank_transformers(llm: TimedLLM, rounds: int) -> Rows:
    """It takes the prompts one at a time, so one is timed."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    texts, [prompt] = candidates(llm), prompts_for(llm, 1, PROMPT_TOKENS)
    rows = [torch.tensor(prompt + llm.tokenize(f" {text}\n")) for text in texts]
    batch = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)  # on the right, so no mask is needed

    @torch.inference_mode()
    def score(batch: torch.Tensor) -> None:
        logits = model(batch[:, :-1], logits_to_keep=batch.shape[1] - PROMPT_TOKENS, use_cache=False).logits
        logits.float().log_softmax(-1).gather(2, batch[:, PROMPT_TOKENS:, None])

    score(batch[:2])
    theirs = PROMPTS * seconds(partial(score, batch))
    ours = min(rank_seconds(llm, texts, 1000 + seed) for seed in range(2))
    yield ["`rank`, against transformers on padded batches (1 run)", f"{theirs / ours:.0f} times as fast"]


def goods(llm: LLM) -> Callable[[], None]:
    ids, tags = [f"sku{index}" for index in range(ITEMS)], [["rare"] * (index % 100 == 0) for index in range(ITEMS)]
    return partial(llm.add_catalog, "goods", make_catalog(ITEMS), ids=ids, tags=tags)


def filters(llm: TimedLLM, rounds: int) -> Rows:
    goods(llm)()
    prompts, search = prompts_for(llm, 1), partial(greedy, 3, beam_width=WIDTH, guided_catalog="goods")
    runs = {"plain": search(), "filtered": search(catalog_filter={"tags": ["rare"]})}
    times = interleave({name: partial(llm.step_seconds, prompts, params) for name, params in runs.items()}, rounds)
    step, extra = np.median(times["plain"]), Estimate.of(times["filtered"] / times["plain"] - 1)
    yield [
        f"Width {WIDTH} with a filter that passes 1%, against none",
        f"{extra:+.1%} on a step of {step * 1e3:.0f} ms",
    ]

    def first_use(seed: int) -> float:
        excluded = [f"sku{index}" for index in random.Random(seed).sample(range(ITEMS), CHANGED)]
        return seconds(lambda: llm.stream(prompts[0], search(catalog_filter={"exclude_ids": excluded})))  # never read

    first = np.median([first_use(seed) for seed in range(rounds)])
    yield [
        f"A filter's first use, with {CHANGED:,} excluded ids",
        f"{first * 1e3:.0f} ms, {first / step:.2f} of that step",
    ]


def updates(llm: TimedLLM, rounds: int) -> Rows:
    add = goods(llm)
    build, rng = np.median([seconds(add) for _ in range(3)]), np.random.default_rng(1)
    leaving = rng.choice(ITEMS, (rounds, CHANGED), replace=False).tolist()

    def change(number: int) -> float:
        new = {"add": rng.integers(1000, 9192, (CHANGED, 3)), "ids": [f"new{number}-{i}" for i in range(CHANGED)]}
        gone = [f"sku{index}" for index in leaving[number]]
        return seconds(partial(llm.update_catalog, "goods", **new, tags=[["rare"]] * CHANGED, remove_ids=gone))

    update = np.median([change(number) for number in range(rounds)])
    outcome = f"{update * 1e3:.0f} ms, {update / build:.3f} of a build with ids and tags ({build:.2f} s)"
    yield [f"Adding {CHANGED:,} items and removing {CHANGED:,}", outcome]


def in_json(llm: TimedLLM, rounds: int) -> Rows:
    llm.add_catalog("names", phrases(words(llm), [3] * ITEMS))
    schema = {"type": "array", "items": {"type": "string", "x-catalog": "names"}, "minItems": 20}
    prompts, runs = prompts_for(llm, 32), {"plain": greedy(17), "catalog": greedy(17, guided_json=schema)}
    indexing = seconds(partial(llm.stream, prompts[0], runs["catalog"]))
    times = interleave({name: partial(llm.step_seconds, prompts, params) for name, params in runs.items()}, rounds)
    extra = Estimate.of(times["catalog"] / times["plain"] - 1)
    outcome = f"{extra:+.1%} on a step of {np.median(times['plain']) * 1e3:.0f} ms; {indexing:.1f} s at its first use"
    yield ["An array of `x-catalog` strings, against 32 greedy rows", outcome]


def table_job(folder: Path, rows: int, vocabulary: list[str]) -> tuple[float, int]:
    """Its seconds and its peak bytes, start-up included."""
    source, texts = folder / f"{rows}.csv", phrases(vocabulary, [12] * rows)
    source.write_text("id,text\n" + "".join(f"{number},{text}\n" for number, text in enumerate(texts)))
    command = [Path(sys.executable).with_name("logitry"), "batch", folder, "-i", source, "-o", folder / f"{rows}.tsv"]
    command += ["--load-format", "dummy", "--tokenizer", MODEL, "--device", "cpu"]
    command += ["--prompt", r"Review: {text}\nSentiment:", "--rank", "positive", "negative"]
    peaks = []
    time = seconds(lambda: peaks.append(subprocess.check_output([sys.executable, "-c", _PRINT_PEAK, *command])))
    return time, 1024 * int(peaks[0].split()[-1])


def tables(llm: TimedLLM, rounds: int) -> Rows:
    with without_weights(TINY_CONFIG) as folder:
        _, small, large = (table_job(Path(folder), rows, words(llm)) for rows in (1, 10_000, 100_000))
    time = f"{small[0]:.1f} to {large[0]:.1f} s, {large[0] / small[0]:.1f}×"
    memory = f"{small[1] / 1e6:.0f} to {large[1] / 1e6:.0f} MB, {large[1] / small[1]:.2f}×"
    yield ["A table job on a tiny model, 10,000 to 100,000 rows (1 run)", f"{time}; {memory}"]


CASES = {
    "rank": rank,
    "rank-transformers": rank_transformers,
    "filters": filters,
    "updates": updates,
    "x-catalog": in_json,
    "tables": tables,
}


def main() -> None:
    arguments = report.command_line(CASES, rounds=9).parse_args()
    with TimedLLM() as llm:
        rows = [row for name in arguments.rows for row in CASES[name](llm, arguments.rounds)]
    report.save("ranking", report.table(["Work", "Result"], rows), rows)


if __name__ == "__main__":
    main()
