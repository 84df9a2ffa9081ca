"""Logitry against llama.cpp on the same GGUF files: token ids and perplexity."""

import argparse
import inspect
import math
import random

import numpy as np

from logitry import LLM

from ..common import report
from ..common.texts import language_reference
from ..peers.environments import LLAMACPP
from ..peers.models import GPT2, SMALL, gguf_file
from ..weights.perplexity import change, mean_losses, passages_of
from . import references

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


def compare(model: str, kind: str, count: int) -> list[str]:
    file, lines = gguf_file(model, kind), varied_lines(LINES)
    with LLM(file, device="cpu") as llm:
        ids, passages = list(map(llm.tokenize, lines)), passages_of(llm, language_reference(), count)
        ours = mean_losses(llm, passages)
    with LLM(file, device="cpu", backend="torch", dtype="float32") as llm:  # which rounds no activation
        unrounded = mean_losses(llm, passages)
    answer = references.ask(LLAMACPP, references.reading, file, {"lines": lines, "passages": passages})
    same = sum(mine == other for mine, other in zip(ids, answer["ids"], strict=True))
    theirs = np.array(answer["losses"])
    perplexities = [f"{math.exp(losses.mean()):.3f}" for losses in (unrounded, theirs, ours)]
    return [model, kind, f"{same:,} of {len(lines):,}", *perplexities, change(theirs, ours)]


def main() -> None:
    parser = report.command_line()
    parser.add_argument("--models", nargs="+", choices=[SMALL, GPT2], default=[SMALL, GPT2])
    parser.add_argument("--types", nargs="+", default=["Q4_K_M", "Q4_0"], help="as llama.cpp's quantiser names them")
    parser.add_argument("--passages", type=int, default=16)
    arguments = parser.parse_args()
    rows = [compare(model, kind, arguments.passages) for model in arguments.models for kind in arguments.types]
    header = ["Model", "File", "The same ids", "Perplexity in float32", "llama.cpp's", "Logitry's", "Change"]
    report.save("gguf_match", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
