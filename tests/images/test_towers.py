"""The families that take crops of any shape, against transformers."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from transformers.models.gemma4_unified import modeling_gemma4_unified as unified

from logitry import SamplingParams
from tests.checkpoints import load_oracle
from tests.engine.speculation.liar import lying_llm
from tests.engines import load
from tests.images.tiny import IMAGE_TOKEN, noise, user
from tests.images.towers import TOWERS, oracle_inputs, save_tower
from tests.tiers import slow, slow_but

QUICK = ("qwen3_vl", "gemma4, clipped", "lfm2_vl")
TURNS = [
    user("Look:", noise(61, 37), "and", noise(9, 50, 1)),
    {"role": "assistant", "content": [{"type": "text", "text": "Two."}]},
    user(noise(30, 30, 2), noise(70, 11, 3), "And these?"),
]
CHATS = [TURNS, TURNS[:1], [user("No image, but a text of some length.")], [user("Look:", noise(61, 37, 4), "and")]]
NO_PLACEHOLDER = {"allowed_token_ids": [token for token in range(500) if token != IMAGE_TOKEN]}
BEAMS = SamplingParams(beam_width=3, n=3, max_tokens=6, min_tokens=6, no_repeat_ngram_size=2, **NO_PLACEHOLDER)
SCORED = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=5, **NO_PLACEHOLDER)


class Case(NamedTuple):
    name: str
    model: str


@pytest.fixture(scope="module", params=slow_but(QUICK, TOWERS))
def case(request, tmp_path_factory):
    return Case(request.param, save_tower(request.param, tmp_path_factory.mktemp("tower")))


@pytest.fixture(autouse=True)
def masks_of_gemma4(monkeypatch):
    """For the unified model, transformers has the family's masks, but uses them only beside a static cache."""
    monkeypatch.setattr(unified, "create_masks_for_generate", unified.create_masks_for_vision_model)


def errors(case, prompt, output, dtype=None):
    """Of the likeliest tokens' log-probabilities: the output's, or those of transformers in that dtype."""

    def logprobs(dtype):
        with torch.no_grad():
            inputs = oracle_inputs(case.name, prompt, output.token_ids)
            inputs["pixel_values"] = inputs["pixel_values"].to(getattr(torch, dtype))
            logits = load_oracle(case.model, dtype)(**inputs).logits
        rows = logits[0, len(prompt.tokens) - 1 :].float().log_softmax(-1)
        return np.array([rows[step, token] for step, entries in enumerate(output.logprobs) for token in entries])

    ours = [entry.logprob for entries in output.logprobs for entry in entries.values()]
    return np.abs((logprobs(dtype) if dtype else ours) - logprobs("float32"))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_float32_equals_transformers(case, backend):
    with load(case.model, backend=backend, max_num_batched_tokens=23) as llm:
        prompt, [greedy], [searched] = llm.render_chat(TURNS), llm.chat(TURNS, SCORED), llm.chat(TURNS, BEAMS)
    assert errors(case, prompt, greedy.outputs[0]).max() < 3e-4 and searched.num_cached_tokens
    same = {"max_new_tokens": 6, "min_new_tokens": 6, "no_repeat_ngram_size": 2, "suppress_tokens": [IMAGE_TOKEN]}
    expected = load_oracle(case.model).generate(
        **oracle_inputs(case.name, prompt), num_beams=3, num_return_sequences=3, **same
    )
    assert [output.token_ids for output in searched.outputs] == expected[:, len(prompt.tokens) :].tolist()


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_text_does_not_inherit_the_rotary_offsets_of_an_image(tmp_path, backend):
    case = Case("qwen3_vl", save_tower("qwen3_vl", tmp_path))
    with load(case.model, backend=backend, enable_prefix_caching=False, speculation="off") as llm:
        before, _, after = (llm.chat(chat, SCORED)[0].outputs for chat in (CHATS[2], TURNS, CHATS[2]))
    assert before == after


def test_int8_stays_near_the_error_of_transformers_in_bfloat16(case):
    with load(case.model, dtype="bfloat16", quantization="int8") as llm:
        prompt, [output] = llm.render_chat(TURNS), llm.chat(TURNS, SCORED)[0].outputs
    assert np.median(errors(case, prompt, output)) < 6 * np.median(errors(case, prompt, output, "bfloat16"))


@pytest.mark.parametrize("options", [{}, slow({"dtype": "bfloat16", "quantization": "int8"})], ids=["float32", "int8"])
def test_the_same_bits_under_chunks_preemption_speculation_and_the_prefix_cache(case, options):
    long = SamplingParams(temperature=0, max_tokens=40, ignore_eos=True, logprobs=1, allowed_token_ids=[40, 41, 42])
    with load(case.model, enable_prefix_caching=False, speculation="off", **options) as llm:
        alone = [[llm.chat(chat, params)[0].outputs for chat in CHATS] for params in (BEAMS, long)]
        room = len(llm.render_chat(TURNS).tokens) + 50
    with load(case.model, lying_llm, max_num_batched_tokens=13, kv_cache_tokens=room, threads=2, **options) as llm:
        for params, expected in zip((BEAMS, long, long), (*alone, alone[1]), strict=True):  # which the liar then knows
            assert [result.outputs for result in llm.chat(CHATS, params)] == expected
        stats = llm.stats()
    assert stats["preemptions_total"] and stats["prompt_tokens_cached_total"], stats
