"""transformers' `generate`, on one batch with no padding."""

from typing import Any

import torch
import transformers

from ...common.workloads import TEMPERATURE, TOP_P
from . import Answer, Job, Setup


class Engine:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(setup.model, dtype=setup.dtype)
        self.lookup = {"prompt_lookup_num_tokens": 10} if setup.speculates else {}
        self.version = f"{transformers.__version__} (torch {torch.__version__})"
        self.settings = f"{setup.dtype} weights and arithmetic, SDPA, {torch.backends.cpu.get_cpu_capability()}"

    def generate(self, job: Job) -> Answer:
        work = job.workload
        options: dict[str, Any] = {"do_sample": work.sampled, **self.lookup}
        if work.sampled:
            options |= {"temperature": TEMPERATURE, "top_p": TOP_P, "top_k": 0}
        if job.bias:
            bias = {(token,): value for token, value in job.bias.items()}
            options |= {"sequence_bias": bias, "min_new_tokens": work.new_tokens}
        elif self.lookup:  # which needs an EOS id
            options["min_new_tokens"] = work.new_tokens
        else:
            options["eos_token_id"] = None
        prompts = torch.tensor(job.prompts)
        with torch.inference_mode():
            sequences = self.model.generate(
                prompts,
                attention_mask=torch.ones_like(prompts),
                max_new_tokens=work.new_tokens,
                num_beams=work.beam_width,
                num_return_sequences=work.n,
                **options,
            )
        return Answer(sequences[:, prompts.shape[1] :].tolist())
