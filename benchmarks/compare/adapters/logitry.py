"""Logitry with its default options, but for speculation."""

from importlib.metadata import version
from typing import Any

from logitry import LLM, SamplingParams

from ...common.workloads import SCHEMA, TEMPERATURE, TOP_P
from . import Answer, Job, Setup


def sampling_params(job: Job) -> SamplingParams:
    work = job.workload
    fields: dict[str, Any] = {"max_tokens": work.new_tokens, "n": work.n, "temperature": 0}
    if work.sampled:
        fields |= {"temperature": TEMPERATURE, "top_p": TOP_P}
    if work.beam_width > 1:
        fields["beam_width"] = work.beam_width
    if work.json:
        fields["guided_json"] = SCHEMA
    elif job.bias:
        fields |= {"logit_bias": job.bias, "min_tokens": work.new_tokens}
    else:
        fields["ignore_eos"] = True
    return SamplingParams(**fields)


class Engine:
    def __init__(self, setup: Setup) -> None:
        weights: dict[str, Any] = {"quantization": "int8"} if setup.dtype == "int8" else {}
        speculation = "auto" if setup.speculates else "off"
        self.llm = LLM(setup.model, device="cpu", threads=setup.threads, speculation=speculation, **weights)
        self.version = version("logitry")
        self.settings = f"{setup.dtype} weights, speculation {speculation}"

    def generate(self, job: Job) -> Answer:
        results = self.llm.generate(job.prompts, sampling_params(job), progress=False)
        return Answer(
            [list(output.token_ids) for result in results for output in result.outputs],
            max(result.num_cached_tokens for result in results),
        )
