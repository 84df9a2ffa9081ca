"""llama.cpp's token ids for some lines, and its mean loss on some passages. JSON comes in and goes out."""

import json
import sys

import numpy as np
from llama_cpp import Llama


def mean_loss(model: Llama, passage: list[int]) -> float:
    model.reset()
    model.eval(passage)
    logprobs = Llama.logits_to_logprobs(model.scores[: len(passage) - 1])
    return -float(np.mean(logprobs[range(len(logprobs)), passage[1:]]))


def main() -> None:
    asked = json.load(sys.stdin)
    longest = max(map(len, asked["passages"]), default=512)
    model = Llama(asked["file"], n_ctx=longest, logits_all=True, vocab_only=not asked["passages"], verbose=False)
    ids = [model.tokenize(line.encode(), add_bos=True, special=True) for line in asked["lines"]]
    json.dump({"ids": ids, "losses": [mean_loss(model, passage) for passage in asked["passages"]]}, sys.stdout)


if __name__ == "__main__":
    main()
