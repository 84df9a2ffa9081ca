"""Images, adapters, guidance and searches at once in short caches, while some clients leave."""

import asyncio
import random

import pytest

from logitry import LLM, AsyncLLM, SamplingParams
from tests.adapters.making import save_adapter
from tests.checkpoints import load_oracle
from tests.images.tiny import noise, user
from tests.images.towers import save_tower

OPTIONS = {"device": "cpu", "dtype": "float32", "threads": 1}
SHORT = {"kv_cache_tokens": 320, "recurrent_states": 12, "max_num_batched_tokens": 19, "max_num_seqs": 12}


def random_chat(rng):
    """From few parts, so that many begin alike."""
    parts = ["Look closely at this one:", "and", noise(30, 30), noise(30, 30, 1), noise(40, 20, 2)]
    return [user(*rng.choices(parts, k=rng.randint(1, 3)))]


def random_params(rng):
    kind = rng.choice([{}, {"n": 3}, {"beam_width": 3, "n": 2, "temperature": 0}, {"prompt_logprobs": 0}])
    guidance = rng.choice([{}, {"guidance_scale": 2.0, "negative_prompt": random_chat(rng)}])
    common = {"temperature": 1, "seed": rng.randrange(2), "logprobs": 0, "ignore_eos": True}
    adapter = rng.choice([None, "0", "1"])
    return SamplingParams(max_tokens=rng.choice([1, 5, 24]), adapter=adapter, **common | kind | guidance)


def bits(results):
    return [(result.outputs, result.prompt_logprobs) for result in results]


def add_adapters(llm, folder):
    for name in "01":
        llm.add_adapter(name, folder / name)


async def leave(llm, request, at_step):
    answer = asyncio.create_task(llm.chat(*request))
    while llm.stats()["steps_total"] < at_step and not answer.done():
        await asyncio.sleep(0.005)
    answer.cancel()


@pytest.mark.slow
def test_each_answer_equals_its_lone_run(tmp_path):
    """On a model with recurrent states and rotary offsets, whose adapters change the vision stack too."""
    model, rng = save_tower("qwen3_5", tmp_path / "model"), random.Random(0)
    for seed in range(2):
        save_adapter(load_oracle(model), tmp_path / str(seed), seed, r=2, target_modules=["up_proj", "linear_fc1"])
    requests = [(random_chat(rng), random_params(rng)) for _ in range(30)]
    with LLM(model, **OPTIONS, kv_cache_tokens=1024, enable_prefix_caching=False, speculation="off") as llm:
        add_adapters(llm, tmp_path)
        alone = [bits(llm.chat(*request)) for request in requests]

    async def crowd():
        async with AsyncLLM(model, **OPTIONS, **SHORT) as llm:
            add_adapters(llm, tmp_path)
            calls = [call for each in requests for call in (llm.chat(*each), leave(llm, each, rng.randrange(200)))]
            return (await asyncio.gather(*calls))[::2], llm.stats()

    answers, stats = asyncio.run(crowd())
    assert list(map(bits, answers)) == alone and stats["preemptions_total"]
