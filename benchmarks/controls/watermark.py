"""The watermark's detector: its p-values on text without the mark, and the tokens that it needs on text with it."""

import random

import numpy as np

from logitry import LLM, SamplingParams

from ..common import report, texts
from ..common.workloads import MODEL

KEY, TOKENS, FALSE_ALARMS = "benchmark", 150, 1e-3
TOPICS = ("a lighthouse keeper", "a lost dog", "how bread is made", "why the sky is blue", "a train journey", "chess")


def unmarked_row(llm: LLM, title: str, cases: list[tuple[str, str]]) -> list[str]:
    found = np.sort([llm.detect_watermark(text, key).p_value for text, key in cases])
    distance = np.abs(found - (np.arange(len(found)) + 0.5) / len(found)).max() + 0.5 / len(found)
    shares = (f"{np.mean(found < level):.1%}" for level in (0.01, 0.1, 0.5))
    return [title, f"{len(found):,}", *shares, f"{distance:.3f} ({1.36 / len(found) ** 0.5:.3f})"]


def with_words_changed(text: str, others: list[str], rng: random.Random) -> str:
    """A tenth of them, each for a word from another text."""
    words = text.split(" ")
    for place in rng.sample(range(len(words)), round(len(words) / 10)):
        words[place] = rng.choice(others)
    return " ".join(words)


def tokens_needed(llm: LLM, text: str) -> float:
    """From which on every longer beginning is found."""
    tokens = llm.tokenize(text)
    lengths = range(len(tokens), 0, -1)
    missed = next(length for length in lengths if llm.detect_watermark(tokens[:length], KEY).p_value >= FALSE_ALARMS)
    return missed + 1 if missed < len(tokens) else np.inf


def main() -> None:
    count, rng = report.command_line(rounds=4).parse_args().rounds, random.Random(0)
    asked = [[{"role": "user", "content": f"Write about {topic}."}] for topic in TOPICS]
    marked, prose = [], sorted(texts.long_paragraphs())
    others = " ".join(prose).split()
    with LLM(MODEL, kv_cache_tokens=16384) as llm:
        unmarked = [
            unmarked_row(llm, "A key for each", [(text, str(number)) for number, text in enumerate(prose)]),
            unmarked_row(llm, "One key", [(text, KEY) for text in prose]),
        ]
        for temperature in (1.0, 0.7):
            fields = {"n": count, "min_tokens": TOKENS, "max_tokens": TOKENS, "temperature": temperature}
            params = [SamplingParams(watermark_key=KEY, seed=seed, **fields) for seed in range(len(asked))]
            written = [output.text for result in llm.chat(asked, params, progress=False) for output in result.outputs]
            changed = [with_words_changed(text, others, rng) for text in written]
            for title, each in (("As written", written), ("A tenth of the words changed", changed)):
                needed = [tokens_needed(llm, text) for text in each]
                quantiles = np.quantile(needed, [0.5, 0.9], method="higher")
                found = f"{np.isfinite(needed).sum()} of {len(each)}"
                marked.append([temperature, title, *(f"{value:.0f}" for value in quantiles), found])
    tables = [
        report.table(["Unmarked prose", "Texts", "p < 0.01", "p < 0.1", "p < 0.5", "KS distance (5% limit)"], unmarked),
        report.table(["Temperature", "Text", "Median tokens", "90th percentile", f"Found within {TOKENS}"], marked),
    ]
    report.save("watermark", "\n".join(tables), {"unmarked": unmarked, "marked": marked})


if __name__ == "__main__":
    main()
