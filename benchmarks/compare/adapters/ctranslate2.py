"""CTranslate2's Generator, in int8."""

import json
import os
from typing import Any

import ctranslate2

from ...common.workloads import TEMPERATURE, TOP_P
from . import Answer, Job, Setup


class Engine:
    def __init__(self, setup: Setup) -> None:
        self.generator = ctranslate2.Generator(setup.model, compute_type=setup.dtype, intra_threads=setup.threads)
        with open(f"{setup.model}/vocabulary.json", encoding="utf-8") as file:
            self.tokens = json.load(file)  # it takes prompts as token strings
        self.version = ctranslate2.__version__
        self.settings = f"compute type {self.generator.compute_type}, CT2_USE_MKL={os.environ['CT2_USE_MKL']}"

    def generate(self, job: Job) -> Answer:
        work = job.workload
        options: dict[str, Any] = {}
        if work.sampled:
            options = {"sampling_temperature": TEMPERATURE, "sampling_topp": TOP_P, "sampling_topk": 0}
        results = self.generator.generate_batch(
            [[self.tokens[token] for token in prompt] for prompt in job.prompts],
            max_length=work.new_tokens,
            min_length=work.new_tokens,
            beam_size=work.beam_width,
            num_hypotheses=work.n,
            include_prompt_in_result=False,  # also what makes it read the prompt in one pass
            **options,
        )
        return Answer([ids for result in results for ids in result.sequences_ids])
