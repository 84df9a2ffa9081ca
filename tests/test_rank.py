"""`rank` and `retrieve`, against transformers scoring each candidate on its own."""

import asyncio
import math
import random

import numpy as np
import pytest
import torch

from logitry import LLM, AsyncLLM, SamplingParams
from tests.engines import load
from tests.refusals import refused

LABELS = ["the cat", "the", "the cat sat", "", "a hat", "the", "the hat<|im_end|>"]
CHAT = [{"role": "user", "content": "Is it on the mat?"}]


def exact(llm, oracle, prompt, text):
    """With the likeliest of the tokens that can end it."""
    tokens = llm.tokenize(text.replace("<|im_end|>", "<")) + llm.tokenize("|im_end|>") * text.endswith("|>")
    with torch.no_grad():
        logprobs = oracle(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    ends = [*llm.tokenize("\n"), *llm.tokenize("<|im_end|>")]
    return float(logprobs[range(len(tokens)), tokens].sum() + logprobs[-1, ends].max()), len(tokens) + 1


def by_index(ranked, field="logprob"):
    return [getattr(one, field) for one in sorted(ranked, key=lambda one: one.index)]


@pytest.mark.parametrize(
    ("prompt", "as_run", "space"),
    [
        ("Topic:", "Topic:", " "),
        ("Topic: ", "Topic:", " "),
        ("Topic:\n", "Topic:\n", ""),
        ("f(", "f(", ""),
        (CHAT, None, ""),
    ],
)
def test_scores_are_the_models_own(micro_llm, micro_oracle, prompt, as_run, space):
    tokens = micro_llm.render_chat(prompt) if as_run is None else micro_llm.tokenize(as_run)
    logprobs, lengths = np.transpose([exact(micro_llm, micro_oracle, tokens, text and space + text) for text in LABELS])
    ranked, from_ids = micro_llm.rank([prompt, tokens], LABELS, length_penalty=0.5)
    assert ranked == from_ids and by_index(ranked, "text") == LABELS
    assert by_index(ranked) == pytest.approx(logprobs, abs=2e-4)
    assert by_index(ranked, "score") == pytest.approx(logprobs / lengths**0.5, abs=2e-4)
    assert [one.score for one in ranked] == sorted((one.score for one in ranked), reverse=True)
    total = math.fsum({one.text: math.exp(one.score) for one in ranked}.values())
    assert [one.probability for one in ranked] == pytest.approx([math.exp(one.score) / total for one in ranked])


def test_a_tree_takes_one_step_and_runs_what_is_shared_once(micro_model):
    with LLM(micro_model, threads=1) as llm:
        llm.rank([[5, 6, 7], [8, 9]], [" the" * 30 + f" {letter}" for letter in "abcdefghij"])
        assert llm.stats()["steps_total"] == 1 and llm.stats()["kv_tokens_used"] == 0
        assert llm.stats()["kv_tokens_peak"] < 2 * (3 + 30 + 20)


@pytest.mark.parametrize("options", [{"max_num_seqs": 3}, {"max_num_batched_tokens": 7}, {"kv_cache_tokens": 96}])
def test_the_bits_do_not_depend_on_the_limits_or_the_neighbours(micro_llm, micro_model, options):
    rng = random.Random(0)
    prompts = [[rng.randrange(20, 500) for _ in range(length)] for length in (1, 16, 33, 17)]
    lists = [["".join(rng.choices("the a", k=rng.randrange(12))) for _ in range(20)] for _ in prompts]
    alone = [
        [micro_llm.rank(p, [text])[0][0].logprob for text in texts] for p, texts in zip(prompts, lists, strict=True)
    ]

    async def crowded():
        async with AsyncLLM(micro_model, device="cpu", dtype="float32", threads=1, **options) as llm:
            others = llm.generate(prompts, SamplingParams(max_tokens=50, ignore_eos=True))
            return (await asyncio.gather(others, llm.rank(prompts, lists)))[1]

    assert list(map(by_index, asyncio.run(crowded()))) == alone


def test_the_torch_backend_agrees(micro_llm, micro_model):
    many = [*LABELS, *(f"the {number} hats" for number in range(70))]  # several chunks of logits
    with load(micro_model, backend="torch") as llm:
        for ours, native in zip(*(each.rank(["Topic:", CHAT], many) for each in (llm, micro_llm)), strict=True):
            assert by_index(ours) == pytest.approx(by_index(native), abs=2e-4)


def test_outer_spaces_and_repeats_change_nothing(micro_llm):
    given = [" a hat", "the ", "the\n", "the"]
    [clean], [untidy] = micro_llm.rank("Topic:", ["a hat", "the"]), micro_llm.rank("Topic:", given)
    assert by_index(untidy, "text") == given
    for field in ("logprob", "probability"):
        hat, the = by_index(clean, field)
        assert by_index(untidy, field) == [hat, the, the, the]


def asked(text):
    return [{"role": "system", "content": "Name the topic."}, {"role": "user", "content": text}]


@pytest.mark.parametrize(
    ("prompts", "calibrate", "blank"),
    [
        (["Sort it.\nText: cat\nTopic:", "Sort it.\nText: coat\nTopic:"], True, "Sort it.\nText: N/A\nTopic:"),
        (['Is "a" it?', 'Is "a" a" it?', 'Is "b" it?'], True, 'Is "N/A" it?'),
        (["文本猫类别", "文本狗类别"], True, "文本N/A类别"),
        ([asked("cat"), asked([{"type": "text", "text": "dog"}])], True, asked("N/A")),
        (["A cat"], "Text: none", "Text: none"),
        ([asked("cat")], "Text: none", asked("Text: none")),
    ],
)
def test_calibration_subtracts_the_scores_after_no_content(micro_llm, prompts, calibrate, blank):
    [plain, *_, prior] = micro_llm.rank([*prompts, blank], LABELS)
    as_ids = [list(map(micro_llm.tokenize, prompts))] if isinstance(blank, str) else []
    for given in [prompts, *as_ids]:
        calibrated = micro_llm.rank(given, LABELS, calibrate=calibrate)[0]
        assert by_index(calibrated) == by_index(plain)
        assert by_index(calibrated, "score") == pytest.approx(np.subtract(by_index(plain), by_index(prior)))


@pytest.mark.parametrize("prompts", ["Text: a\nTopic:", ["Text: a\nTopic:"] * 2, ["A cat", "Two dogs"], CHAT])
def test_calibration_does_not_guess_the_instruction(micro_llm, prompts):
    with refused("calibrate", "the prompt with no content"):
        micro_llm.rank(prompts, LABELS, calibrate=True)


@pytest.mark.parametrize(
    ("candidates", "options", "param", "saying"),
    [
        ([], {}, "candidates", "empty"),
        ("sport", {}, "candidates", "a list"),
        ([["a"], ["b"]], {}, "candidates", "2 lists for 1 prompts"),
        (["a", 5], {}, "candidates", "a string"),
        (["a", "b " * 600], {}, "candidates", "candidates[1]"),
        (["a"], {"calibrate": 1}, "calibrate", None),
        (["a"], {"calibrate": ""}, "calibrate", None),
        (["a"], {"calibrate": "b " * 600}, "calibrate", None),
        (["a"], {"length_penalty": "1"}, "length_penalty", None),
        (["a"], {"temperature": 0}, "temperature", None),
    ],
)
def test_bad_arguments_are_named(micro_llm, candidates, options, param, saying):
    with refused(param, saying):
        micro_llm.rank("Topic:", candidates, **options)


@pytest.mark.parametrize("prompt", ["Topic:", CHAT])
def test_a_wide_enough_retrieval_is_a_ranking(micro_llm, prompt):
    micro_llm.add_catalog("labels", ["gone", *LABELS], ids=list("-abcdefg"))
    micro_llm.update_catalog("labels", remove_ids=["-"])
    [found], [ranked] = micro_llm.retrieve(prompt, "labels", k=10), micro_llm.rank(prompt, LABELS)
    ranked = [one for one in ranked if one.index != 5]  # "the" again
    assert [(one.index, one.text) for one in found] == [(one.index, one.text) for one in ranked]
    assert [one.logprob for one in found] == pytest.approx([one.logprob for one in ranked], abs=1e-4)
    assert {one.text: one.item_ids for one in found}["the"] == ["b", "f"]
    assert math.fsum(one.probability for one in found) == pytest.approx(1)


def test_retrieval_reaches_every_kind_of_item(micro_llm):
    for items in (["a\nb", "a", "c " * 40], [[30, 31], [30], [32, 33, 34]], np.array([[30, 31], [30, 32], [40, 41]])):
        micro_llm.add_catalog("mixed", items, tags=[["x"], ["x", "y"], []])
        assert sorted(one.index for one in micro_llm.retrieve("It is", "mixed")[0]) == [0, 1, 2]
        assert [one.index for one in micro_llm.retrieve("It is", "mixed", filter={"tags": ["y"]})[0]] == [1]
        assert micro_llm.retrieve("It is", "mixed", filter={"tags": ["z"]}) == [[]]
