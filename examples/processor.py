"""One of transformers' logits processors in Logitry: a watermark, which its own detector then finds."""

import sys

import numpy as np
import torch
from transformers import AutoConfig, WatermarkDetector, WatermarkingConfig

from logitry import LLM, LogitryError, SamplingParams

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
try:
    llm = LLM(MODEL)
except LogitryError as error:
    sys.exit(str(error))

config, watermark = AutoConfig.from_pretrained(MODEL), WatermarkingConfig(bias=3.0)
theirs = watermark.construct_processor(config.vocab_size, "cpu")


def wrapped(prompt_ids: list[int], output_ids: list[int], logits: np.ndarray) -> np.ndarray:
    return theirs(torch.tensor([[*prompt_ids, *output_ids]]), torch.from_numpy(logits)[None])[0].numpy()


detector = WatermarkDetector(config, "cpu", watermark)
with llm:
    for title, processors in ("Plain", []), ("Marked", [wrapped]):
        params = SamplingParams(logits_processors=processors, seed=0, min_tokens=60, max_tokens=60)
        [output] = llm.generate("The history of tea begins", params)[0].outputs
        print(f"{title}: watermark found: {detector(torch.tensor([output.token_ids]))[0]}")
