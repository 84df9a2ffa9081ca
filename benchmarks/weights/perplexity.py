"""What int8 weights and an int8 KV cache cost in accuracy: perplexity on real text, against our own bfloat16."""

import math
from pathlib import Path

import numpy as np

from logitry import LLM, SamplingParams

from ..common import report
from ..common.texts import language_reference
from ..common.workloads import MODEL

PASSAGE_TOKENS = 512
OPTIONS = ("quantization", "kv_cache_dtype")


def passages_of(llm: LLM, text: str, most: int) -> list[list[int]]:
    ids = llm.tokenize(text)
    starts = range(0, len(ids) - PASSAGE_TOKENS + 1, PASSAGE_TOKENS)[:most]
    if len(starts) < 2:
        raise SystemExit(f"the text has {len(ids)} tokens, and needs at least {2 * PASSAGE_TOKENS}")
    return [ids[start : start + PASSAGE_TOKENS] for start in starts]


def mean_losses(llm: LLM, passages: list[list[int]]) -> np.ndarray:
    """Each passage's mean negative log-probability."""
    results = llm.generate(passages, SamplingParams(max_tokens=0, prompt_logprobs=0))
    scored = (zip(result.prompt_token_ids[1:], result.prompt_logprobs[1:], strict=True) for result in results)
    return np.array([-np.mean([entries[token].logprob for token, entries in passage]) for passage in scored])


def change(before: np.ndarray, after: np.ndarray) -> str:
    """In perplexity, from the same passages' losses, with its 95% interval."""
    extra = after - before
    return f"{math.expm1(extra.mean()):+.2%} ± {1.96 * extra.std(ddof=1) / math.sqrt(len(extra)):.2%}"


def compare(model: str, text: str, passages: int) -> list[str]:
    def losses(**options: str) -> np.ndarray:
        with LLM(model, device="cpu", dtype="bfloat16", **options) as llm:
            return mean_losses(llm, passages_of(llm, text, passages))

    wide, narrow = losses(), [losses(**{option: "int8"}) for option in OPTIONS]
    return [
        model,
        f"{len(wide)} × {PASSAGE_TOKENS}",
        f"{math.exp(wide.mean()):.3f}",
        *(change(wide, it) for it in narrow),
    ]


def main() -> None:
    parser = report.command_line()
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default, the prose of Python's language reference")
    parser.add_argument("--models", nargs="+", default=[MODEL, "openai-community/gpt2"])
    parser.add_argument("--passages", type=int, default=32, help="how many to score at most")
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8-sig") if arguments.text else language_reference()
    rows = [compare(model, text, arguments.passages) for model in arguments.models]
    header = ["Model", "Tokens", "bfloat16", *(f'`{option}="int8"`' for option in OPTIONS)]
    report.save("perplexity", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
