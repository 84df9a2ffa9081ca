"""Random adapters, made and saved by PEFT, which is also their oracle."""

import warnings

import numpy as np
import peft
import torch

from logitry import SamplingParams

PROMPT = np.random.default_rng(0).integers(3, 300, 23).tolist()
EVERYWHERE = {"r": 5, "target_modules": "all-linear"}
_OF_EXPERTS = ["experts.gate_up_proj", "experts.up_proj", "experts.down_proj"]


def save_adapter(model, folder, seed=0, **settings):
    """Returns the model with the adapter on. Every weight that PEFT would train has been moved."""
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.data += 0.05 * torch.randn_like(weight)
        adapted.save_pretrained(folder)
    return adapted


def every_matrix(oracle):
    """The settings that target them."""
    stacked = [it for it in _OF_EXPERTS if any(name.endswith(it) for name, _ in oracle.named_parameters())]
    modules = [name for name, it in oracle.named_modules() if type(it).__name__ in ("Linear", "Conv1D")]
    modules = [name for name in modules if not name.endswith(("mixer.out_proj", "mamba.out_proj"))]  # PEFT refuses
    routers = (name for name, _ in oracle.named_parameters() if name.endswith((".gate.weight", ".router.weight")))
    stacked += [name for name in routers if name.removesuffix(".weight") not in modules]
    return {"target_modules": modules, "target_parameters": stacked}


def oracle_logprobs(oracle, prompt=PROMPT):
    with torch.no_grad():
        logprobs = oracle(input_ids=torch.tensor([prompt])).logits[0].log_softmax(-1)
    return logprobs[range(len(prompt) - 1), prompt[1:]].numpy()


def logprobs(llm, *adapters, prompt=PROMPT):
    """Of the prompt's tokens under each adapter, in one batch."""
    params = [SamplingParams(adapter=name, max_tokens=1, prompt_logprobs=0) for name in adapters]
    results = llm.generate([prompt] * len(params), params)
    return np.array([[next(iter(at.values())).logprob for at in it.prompt_logprobs[1:]] for it in results])
