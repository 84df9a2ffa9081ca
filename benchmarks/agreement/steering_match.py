"""Diverse beams against transformers 4, and DRY, XTC and top-n-sigma against llama.cpp's own samplers."""

import random
from pathlib import Path
from typing import Any

import numpy as np

from logitry import LLM, SamplingParams

from ..common import report
from ..encoder_decoder.tasks import SENTENCES
from ..peers import environments
from ..peers.models import SMALL, gguf_file, prepare
from . import references

_CASES, _SUPPORT = 40, 12
_PIECES = ["the cat", " sat", " on", " a mat", ":", "\n", " and the", " dog", ' "no"', " END"]


def diverse(llm: LLM, rng: random.Random) -> list[bool]:
    cases = []
    for sentence in rng.sample(SENTENCES, _CASES):
        groups, size = rng.choice([(2, 1), (2, 2), (3, 2), (4, 1), (2, 3)])
        fields = {"num_beam_groups": groups, "diversity_penalty": rng.choice([0.3, 1.0, 4.0])}
        fields |= {"length_penalty": rng.choice([0.0, 1.0]), "early_stopping": rng.choice([False, True])}
        question = [{"role": "user", "content": f"Say in one word what this is about: {sentence.partition(': ')[2]}"}]
        cases.append((llm.render_chat(question), groups * size, fields))

    def ours(prompt: list[int], width: int, fields: dict[str, Any]) -> dict[str, float]:
        outputs = llm.generate(prompt, SamplingParams(beam_width=width, n=width, max_tokens=12, **fields))[0].outputs
        return {str(output.token_ids): output.score for output in outputs}

    theirs = references.ask(environments.TRANSFORMERS_4, references.diverse, prepare(SMALL), cases)
    pairs = zip((ours(*case) for case in cases), theirs, strict=True)
    return [a.keys() == b.keys() and all(abs(a[key] - b[key]) < 1e-3 for key in a) for a, b in pairs]


def dry(llm: LLM, rng: random.Random) -> list[bool]:
    def row(prompt: list[int], **fields: Any) -> np.ndarray:
        seen: list[np.ndarray] = []
        keep = [lambda _, __, logits: seen.append(logits.copy()) or logits]
        llm.generate(prompt, SamplingParams(max_tokens=1, logits_processors=keep, **fields))
        return seen[0]

    cases = []
    for _ in range(_CASES):
        pieces = rng.choices(_PIECES, k=12)
        fields = {"dry_multiplier": 0.8, "dry_base": 1.3, "dry_allowed_length": rng.randint(1, 3)}
        fields |= {"dry_penalty_last_n": rng.choice([20, 64, 500])}
        fields |= {"dry_sequence_breakers": rng.choice([[], ["\n", ":", '"', "*"], ["cat sat"]])}
        cases.append((llm.tokenize("".join(pieces * 2 + pieces[: rng.randint(1, 9)])), fields))
    theirs = references.ask(environments.LLAMACPP, references.dry, gguf_file(SMALL, "BF16"), cases)
    assert sum(map(bool, theirs)) > _CASES / 2
    results = []
    for (prompt, fields), pairs in zip(cases, theirs, strict=True):
        change = row(prompt, **fields) - row(prompt)
        expected = np.zeros_like(change)
        expected[[token for token, _ in pairs]] = [value for _, value in pairs]
        results.append(np.allclose(change, expected, rtol=1e-4, atol=1e-4))
    return results


def cuts(llm: LLM, rng: random.Random) -> list[bool]:
    """The tokens that a thousand samples draw from a few logits that lie close together."""

    def drawn(logits: list[float], fields: dict[str, Any]) -> list[int]:
        replace = [lambda _, __, row: np.pad(logits, (0, len(row) - _SUPPORT), constant_values=-np.inf)]
        params = SamplingParams(max_tokens=1, n=1024, seed=0, logits_processors=replace, **fields)
        return sorted({output.token_ids[0] for output in llm.generate("a", params)[0].outputs})

    kinds = [
        lambda: {"top_n_sigma": rng.uniform(0.3, 3)},
        lambda: {"xtc_probability": 1, "xtc_threshold": rng.uniform(0.05, 0.16)},
    ]
    cases = [([rng.uniform(0, 1.5) for _ in range(_SUPPORT)], kinds[place % 2]()) for place in range(_CASES)]
    theirs = references.ask(environments.LLAMACPP, references.cuts, Path(), cases)
    return [drawn(*case) == expected for case, expected in zip(cases, theirs, strict=True)]


def main() -> None:
    checks = {check.__name__: check for check in (diverse, dry, cuts)}
    arguments = report.command_line(checks).parse_args()
    with LLM(prepare(SMALL), dtype="float32") as llm:
        rows = [[name, f"{sum(checks[name](llm, random.Random(0)))} of {_CASES}"] for name in arguments.rows]
    report.save("steering-match", report.table(["Control", "Equal"], rows), rows)


if __name__ == "__main__":
    main()
