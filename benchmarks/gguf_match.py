"""Logitry against llama.cpp on the same GGUF files: token ids and perplexity."""

import argparse
import inspect
import json
import math
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from logitry import LLM

from . import report
from .compare.environments import CHECKOUT, LLAMACPP, sandbox_variables, sandboxed
from .compare.models import GPT2, SMALL, prepare
from .perplexity import change, language_reference, mean_losses, passages_of

LINES = 1000
_ALPHABETS = (
    *("abcdefghijklmnopqrstuvwxyz", "ABCDEabcde", "0123456789", " ", " \t\r\n", "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"),
    *(
        "àéîõüßçñÉ",
        "ae\u0301\u0308",
        "абвгдежзЯЖ",
        "αβγδεΩ",
        "日本語の中文字カナ",
        "한국어",
        "العربية",
        "हिन्दी",
        "ไทยที่",
    ),
    *("🙂👍🏽\u200d❤\ufe0f", "½²٣Ⅷ", "\u00a0\u2009\u3000\u200b", "“”—…€™"),
)
_WHOLE = ("'s", "'T", "'re", "'LL", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<s>", "\n\n", "https://a.b/c?d=1")


def varied_lines(count: int) -> list[str]:
    """A quarter prose, a quarter code, and half seeded jumbles of scripts, digits, spaces and special tokens."""
    rng = random.Random(0)

    def piece() -> str:
        return (
            rng.choice(_WHOLE)
            if rng.random() < 0.15
            else "".join(rng.choices(rng.choice(_ALPHABETS), k=rng.randint(1, 9)))
        )

    prose = rng.sample(language_reference().split("\n\n"), count // 4)
    code = rng.sample(sorted(set(inspect.getsource(argparse).splitlines(keepends=True))), count // 4)
    return prose + code + ["".join(piece() for _ in range(rng.randint(1, 12))) for _ in range(count - count // 4 * 2)]


def ask_llama_cpp(file: Path, lines: list[str], passages: list[list[int]]) -> dict[str, Any]:
    command = sandboxed([LLAMACPP.python(), "-m", "benchmarks.compare.llamacpp_reading"])
    asked = json.dumps({"file": str(file), "lines": lines, "passages": passages})
    return json.loads(subprocess.check_output(command, input=asked, text=True, cwd=CHECKOUT, env=sandbox_variables()))


def compare(model: str, kind: str, count: int) -> list[str]:
    file, lines = prepare(model, f"gguf-{kind.lower()}") / "model.gguf", varied_lines(LINES)
    with LLM(file, device="cpu") as llm:
        ids, passages = list(map(llm.tokenize, lines)), passages_of(llm, language_reference(), count)
        ours = mean_losses(llm, passages)
    with LLM(file, device="cpu", backend="torch", dtype="float32") as llm:  # which rounds no activation
        unrounded = mean_losses(llm, passages)
    answer = ask_llama_cpp(file, lines, passages)
    same = sum(mine == other for mine, other in zip(ids, answer["ids"], strict=True))
    theirs = np.array(answer["losses"])
    perplexities = [f"{math.exp(losses.mean()):.3f}" for losses in (unrounded, theirs, ours)]
    return [model, kind, f"{same:,} of {len(lines):,}", *perplexities, change(theirs, ours)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gguf_match", description=__doc__)
    parser.add_argument("--types", nargs="+", default=["Q4_K_M", "Q4_0"], help="as llama.cpp's quantiser names them")
    parser.add_argument("--passages", type=int, default=16)
    arguments = parser.parse_args()
    rows = [compare(model, kind, arguments.passages) for model in (SMALL, GPT2) for kind in arguments.types]
    header = ["Model", "File", "The same ids", "Perplexity in float32", "llama.cpp's", "Logitry's", "Change"]
    report.save("gguf_match", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
