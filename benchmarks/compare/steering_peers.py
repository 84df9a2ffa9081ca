"""The peers' side of benchmarks.steering_match, in their own environments: cases in, results out, as JSON."""

import ctypes
import json
import math
import sys
from typing import Any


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


if __name__ == "__main__":
    print(
        json.dumps(
            {each.__name__: each for each in (diverse, dry, cuts)}[sys.argv[1]](sys.argv[2], json.load(sys.stdin))
        )
    )
