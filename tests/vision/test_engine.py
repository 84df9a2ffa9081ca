"""Images in the scheduler and its caches."""

import asyncio
import threading
import time

import pytest

from logitry import AsyncLLM, InvalidRequest, SamplingParams
from logitry.backends.native.model import vision
from logitry.contract.tenants import acting_for
from logitry.engine import driver
from logitry.engine.caches import crops
from tests.engines import load
from tests.vision.cases import crop, prompt, save_case, text

SAMPLED = SamplingParams(temperature=1, seed=3, n=3, max_tokens=30, ignore_eos=True, logprobs=1)
BEAMS = SamplingParams(beam_width=3, max_tokens=30, ignore_eos=True)
ONE = SamplingParams(temperature=0, max_tokens=1, logprobs=3)


def outputs(llm, prompts, params):
    return [result.outputs for result in llm.generate(prompts, params)]


def mixed(name):
    parts = [(text(3 * n + 1), crop(name, n % 3), text(n + 1, n), crop(name, 7), text(2)) for n in range(6)]
    return [text(30), *(prompt(*each) for each in parts)]


@pytest.mark.parametrize("params", [SAMPLED, BEAMS], ids=["sampled", "beams"])
def test_the_bits_are_the_same_in_pieces_and_under_preemption(name, model, alone, params, monkeypatch):
    expected = [outputs(alone, [each], params)[0] for each in mixed(name)]
    monkeypatch.setattr(vision, "_PIECE_PRODUCTS", 1 << 16)
    with load(model, max_num_batched_tokens=13, kv_cache_tokens=200, threads=2) as llm:
        assert outputs(llm, mixed(name), params) == outputs(llm, mixed(name), params) == expected
        assert llm.stats()["preemptions_total"]


def test_the_prefix_cache_shares_what_comes_before_the_first_other_image(name, model, alone):
    def asked(*seeds):
        return prompt(text(37), crop(name, seeds[0]), text(20, 1), crop(name, seeds[1]), text(20, 2))

    with load(model) as llm:
        for seeds, cached in [((1, 2), 0), ((3, 2), 32), ((1, 3), 64 if name == "idefics3" else 80)]:
            [result] = llm.generate(asked(*seeds), ONE)
            assert (result.num_cached_tokens, result.outputs) == (cached, outputs(alone, asked(*seeds), ONE)[0])


def test_an_image_is_encoded_once_within_a_scope(name, model):
    reads = []

    def ask(length, **fields):
        prompts = [prompt(text(length + n), crop(name, 1, reads), text(2)) for n in range(3)]
        llm.generate(prompts, SamplingParams(beam_width=2, max_tokens=2, **fields))
        return len(reads)

    with load(model) as llm:
        assert [ask(1), ask(20), ask(1, cache_salt="other")] == [1, 1, 2]
        with acting_for("another key"):
            assert ask(1) == 3


def test_the_vectors_that_are_kept_are_bounded(name, model, monkeypatch):
    monkeypatch.setattr(crops, "_KEPT_BYTES", 1)
    reads = []
    with load(model) as llm:
        for length, seed in enumerate([1, 1, 2, 1], 1):
            llm.generate(prompt(text(length), crop(name, seed, reads), text(2)), ONE)
    assert reads == [1, 2, 1]


def test_text_alone_loads_no_vision_stack(model, monkeypatch):
    loads = []
    monkeypatch.setattr(vision.NativeTower, "__init__", lambda *parts: loads.append(parts))
    with load(model) as llm:
        assert len(llm.generate(text(5), ONE)[0].outputs[0].token_ids) == 1
    assert not loads


def test_others_go_on_between_the_pieces_of_an_image(name, model, monkeypatch):
    started, answered = threading.Event(), threading.Event()

    def endless(self, *given, encode=vision.NativeTower.encode):
        started.set()
        while not answered.wait(0.001):
            yield
        return (yield from encode(self, *given))

    monkeypatch.setattr(vision.NativeTower, "encode", endless)
    monkeypatch.setattr(driver, "_TURN_SECONDS", 0.002)
    with load(model) as llm:
        seeing = threading.Thread(target=llm.generate, args=([prompt(crop(name, 1), text(2))] * 2, ONE))
        seeing.start()
        try:
            assert started.wait(300)
            [result] = llm.generate(text(40), SamplingParams(max_tokens=12, ignore_eos=True))
            assert len(result.outputs[0].token_ids) == 12 and seeing.is_alive()
        finally:
            answered.set()
            seeing.join()


def test_an_image_that_cannot_be_read_fails_alone(name, alone):
    def damaged():
        raise InvalidRequest("the image is damaged", "messages")

    good = prompt(crop(name, 1), text(2))
    bad, expected = prompt(crop(name, 2)._replace(pixels=damaged), text(2)), outputs(alone, good, ONE)
    with pytest.raises(InvalidRequest, match="damaged"):
        alone.generate(bad, ONE)
    with pytest.raises(InvalidRequest, match="damaged"):
        alone.generate(good, SamplingParams(guidance_scale=2, negative_prompt=bad, max_tokens=2))
    assert outputs(alone, good, ONE) == expected and alone.stats()["kv_tokens_used"] == 0


def test_speculation_changes_nothing(name, model, alone, tmp_path):
    params = SamplingParams(temperature=1, seed=3, max_tokens=20, ignore_eos=True, logprobs=1)
    draft, given = save_case(name, tmp_path, seed=1), prompt(text(4), crop(name, 1), text(4))
    with load(model, draft_model=draft) as llm:
        assert outputs(llm, given, params) == outputs(llm, given, params) == outputs(alone, given, params)
        assert llm.stats()["tokens_proposed_total"]


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_scored_and_plain_spans_with_images_share_a_step(name, model, alone, backend):
    prompts = mixed(name)
    params = [SamplingParams(temperature=0, max_tokens=3, prompt_logprobs=n % 2 or None) for n in range(len(prompts))]
    with load(model, backend=backend, max_num_batched_tokens=150) as llm:
        llm.generate([prompt(crop(name, seed), text(1)) for seed in (0, 1, 2, 7)], ONE)  # so that none has to wait
        for result, given, own in zip(llm.generate(prompts, params), prompts, params, strict=True):
            assert result.outputs[0].token_ids == outputs(alone, given, own)[0][0].token_ids


def test_calls_with_the_same_image_at_the_same_time_share_its_prefix(name, model):
    async def ask_twice():
        async with AsyncLLM(model, device="cpu", kv_cache_tokens=512, threads=1) as llm:

            def pixels():
                while llm.stats()["requests_running"] + llm.stats()["requests_waiting"] < 2:
                    time.sleep(0.001)
                return crop(name, 1).pixels()

            prompts = [prompt(crop(name, 1)._replace(pixels=pixels), text(4, n)) for n in range(2)]
            return await asyncio.gather(*(llm.generate(each, ONE) for each in prompts))

    assert sorted(result.num_cached_tokens for [result] in asyncio.run(ask_twice())) == [0, 16]
