"""The engines, from sources' ids to outputs' ids. As a program, it runs the one that its argument names."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common.workloads import weight_options
from ..peers.worker import Answer, serve

Ids = list[list[int]]
Generate = Callable[[Ids], Ids]


def logitry(folder: str, dtype: str, threads: int, settings: dict[str, Any]) -> Generate:
    from logitry import LLM

    weights = weight_options(dtype)
    llm = LLM(folder, device="cpu", threads=threads, enable_prefix_caching=False, speculation="off", **weights)
    names = {"num_beams": "beam_width", "max_new_tokens": "max_tokens"}
    params = llm.default_params(**{names.get(key, key): value for key, value in settings.items()})
    return lambda sources: [result.outputs[0].token_ids for result in llm.generate(sources, params, progress=False)]


def transformers(folder: str, dtype: str, threads: int, settings: dict[str, Any], batch: int) -> Generate:
    """In batches of like length."""
    import torch
    from transformers import AutoModelForSeq2SeqLM

    torch.set_num_threads(threads)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).eval()
    pad, eos = model.generation_config.pad_token_id, model.generation_config.eos_token_id

    def generate(sources: Ids) -> Ids:
        order, outputs = sorted(range(len(sources)), key=lambda index: len(sources[index])), {}
        for start in range(0, len(order), batch):
            rows = [torch.tensor(sources[index]) for index in order[start : start + batch]]
            inputs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad)
            with torch.inference_mode():
                found = model.generate(inputs, attention_mask=inputs != pad, **settings)[:, 1:].tolist()
            for index, row in zip(order[start:], found, strict=False):
                outputs[index] = row[: row.index(eos) + 1] if eos in row else row
        return [outputs[index] for index in range(len(sources))]

    return generate


def ctranslate2(
    folder: str, dtype: str, threads: int, settings: dict[str, Any], batch: int, in_replicas: bool, with_mkl: bool
) -> Generate:
    """It sorts the sources by length itself. `in_replicas` gives each core batches of its own."""
    os.environ.update(CT2_USE_MKL=str(int(with_mkl)), CT2_USE_EXPERIMENTAL_PACKED_GEMM="1")
    from ctranslate2 import Translator

    cores = {"inter_threads": threads, "intra_threads": 1} if in_replicas else {"intra_threads": threads}
    translator = Translator(folder, compute_type=dtype, **cores)
    names = json.loads(Path(folder, "shared_vocabulary.json").read_bytes())
    ids = {name: token for token, name in enumerate(names)}
    first = [names[settings["forced_bos_token_id"]]] if "forced_bos_token_id" in settings else []
    options = {
        "max_batch_size": batch,
        "beam_size": settings["num_beams"],
        "length_penalty": settings.get("length_penalty", 1),
        "no_repeat_ngram_size": settings.get("no_repeat_ngram_size", 0),
        "min_decoding_length": settings.get("min_length", 1) - 1,
        "max_decoding_length": settings.get("max_new_tokens") or settings["max_length"] - 1,
        "return_end_token": True,
    }

    def generate(sources: Ids) -> Ids:
        spelled = [[names[token] for token in source] for source in sources]
        results = translator.translate_batch(spelled, [first] * len(sources) if first else None, **options)
        return [[ids[name] for name in result.hypotheses[0]] for result in results]

    return generate


def load(**setup: Any) -> Answer:
    generate = {each.__name__: each for each in (logitry, transformers, ctranslate2)}[sys.argv[1]](**setup)
    return lambda sources: {"outputs": generate(sources)}


if __name__ == "__main__":
    serve(load)
