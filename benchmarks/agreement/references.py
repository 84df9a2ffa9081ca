"""What transformers 4 and llama.cpp make of some cases. Each function runs in its peer's environment, through `ask`."""

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..peers.environments import Environment
from ..peers.process import Process
from ..peers.worker import Answer, serve


def diverse(folder: str, cases: list[Any]) -> list[dict[str, float]]:
    """Each distinct output, with its best score."""
    import torch
    from transformers import AutoModelForCausalLM

    model, results = AutoModelForCausalLM.from_pretrained(folder, torch_dtype=torch.float32), []
    eos, reporting = model.generation_config.eos_token_id, {"return_dict_in_generate": True, "output_scores": True}
    for prompt, width, fields in cases:
        beams = {"num_beams": width, "num_return_sequences": width, "max_new_tokens": 12}
        found = model.generate(torch.tensor([prompt]), **beams, **fields, **reporting)
        pairs = zip(found.sequences[:, len(prompt) :].tolist(), found.sequences_scores.tolist(), strict=True)
        results.append(
            {str(ids[: ids.index(eos) + 1] if eos in ids else ids): score for ids, score in reversed([*pairs])}
        )
    return results


def _applied(sampler: Any, logits: list[float]) -> list[tuple[int, float]]:
    import llama_cpp as api

    data = (api.llama_token_data * len(logits))(*((token, logit, 0) for token, logit in enumerate(logits)))
    array = api.llama_token_data_array(data, len(logits), -1, False)
    api.llama_sampler_apply(sampler, ctypes.byref(array))
    return [(entry.id, entry.logit) for entry in array.data[: array.size]]


def dry(path: str, cases: list[Any]) -> list[list[tuple[int, float]]]:
    import llama_cpp as api

    settings = api.llama_model_default_params()
    settings.vocab_only = True
    vocabulary, results = api.llama_model_get_vocab(api.llama_model_load_from_file(path.encode(), settings)), []
    for prompt, fields in cases:
        *numbers, texts = fields.values()
        breakers = (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))
        sampler = api.llama_sampler_init_dry(vocabulary, *numbers, breakers, len(texts))
        for token in prompt:
            api.llama_sampler_accept(sampler, token)
        results.append([pair for pair in _applied(sampler, [0] * api.llama_vocab_n_tokens(vocabulary)) if pair[1]])
    return results


def cuts(_: str, cases: list[Any]) -> list[list[int]]:
    import llama_cpp as api

    def kept(logits: list[float], fields: dict[str, float]) -> list[int]:
        is_xtc = "xtc_threshold" in fields
        sampler = (
            api.llama_sampler_init_xtc(*fields.values(), 1, 0)
            if is_xtc
            else api.llama_sampler_init_top_n_sigma(*fields.values())
        )
        return sorted(token for token, logit in _applied(sampler, logits) if logit > -math.inf)

    return [kept(*case) for case in cases]


def reading(path: str, cases: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp's token ids for the `lines`, and its mean loss on each of the `passages`."""
    import numpy as np
    from llama_cpp import Llama

    def mean_loss(passage: list[int]) -> float:
        model.reset()
        model.eval(passage)
        logprobs = Llama.logits_to_logprobs(model.scores[: len(passage) - 1])
        return -float(np.mean(logprobs[range(len(logprobs)), passage[1:]]))

    model = Llama(path, n_ctx=max(map(len, cases["passages"])), logits_all=True, verbose=False)
    ids = [model.tokenize(line.encode(), add_bos=True, special=True) for line in cases["lines"]]
    return {"ids": ids, "losses": list(map(mean_loss, cases["passages"]))}


def load(model: str) -> Answer:
    reference = {each.__name__: each for each in (diverse, dry, cuts, reading)}[sys.argv[1]]
    return lambda cases: {"results": reference(model, cases)}


def ask(environment: Environment, reference: Callable[..., Any], model: Path, cases: Any) -> Any:
    """What `reference`, one of the functions above, gives in `environment`."""
    with ExitStack() as stack:
        process = Process(stack, __name__, reference.__name__, {"model": str(model)}, environment)
        return process.ask(cases=cases)["results"]


if __name__ == "__main__":
    serve(load)
