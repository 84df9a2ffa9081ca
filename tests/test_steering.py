"""Phrases, processors and the other kinds of beam, through the library."""

import itertools
import json
import re
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from logitry import SamplingParams
from logitry.contract import limits
from tests.checkpoints import EOS
from tests.engines import load
from tests.refusals import refused

PROMPT = [40, 41, 42]
SEARCHES = {
    "greedy": {"temperature": 0},
    "sampled": {"n": 3, "seed": 1},
    "beams": {"beam_width": 4, "n": 3},
    "diverse": {"beam_width": 4, "n": 3, "num_beam_groups": 2, "diversity_penalty": 1.0},
    "sampled beams": {"beam_width": 4, "n": 3, "beam_sampling": True, "seed": 2},
}
any_search = pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)


@pytest.fixture(scope="module", params=["native", "torch"])
def llm(request, micro_model):
    with load(micro_model, backend=request.param, kv_cache_tokens=16384) as llm:
        yield llm


def outputs(llm, prompt=PROMPT, **fields):
    return llm.generate(prompt, SamplingParams(**fields))[0].outputs


def spelling(llm, alphabet):
    """Every token that has only these characters' bytes, so that a text has many spellings."""
    return [t for t in range(17, 500) if set(llm._runtime.token_bytes(t)) <= set(alphabet.encode())]


@settings(max_examples=25)
@given(
    st.lists(st.text("tThe éÉ", min_size=2, max_size=4), min_size=1, max_size=6),
    st.booleans(),
    st.sampled_from([*SEARCHES.values()]),
)
def test_a_banned_string_never_appears(llm, banned, ignore_case, search):
    fields = {
        "allowed_token_ids": spelling(llm, "tThe éÉ"),
        "max_tokens": 30,
        "banned_strings_ignore_case": ignore_case,
    }
    pattern = re.compile("|".join(banned), re.IGNORECASE * ignore_case)
    assert not any(pattern.search(output.text) for output in outputs(llm, banned_strings=banned, **fields, **search))


def test_a_ban_takes_only_the_tokens_that_complete_a_string(llm):
    allowed, banned = spelling(llm, "the "), ["the", "t h", "ee"]

    def by_brute_force(prompt, output, logits):
        for token in allowed:
            logits[token] -= 1e9 * any(string in llm.detokenize([*output, token]) for string in banned)
        return logits

    fields = {"allowed_token_ids": allowed, "max_tokens": 20, "n": 4, "seed": 0}
    assert outputs(llm, banned_strings=banned, **fields) == outputs(llm, logits_processors=[by_brute_force], **fields)


@any_search
@pytest.mark.parametrize(
    "more", [{}, {"logit_bias": {EOS: 30}}, {"stop": ["e", " "]}, {"guided_regex": "[a-zé ]+"}], ids=str
)
def test_required_strings_appear(llm, search, more):
    found = outputs(llm, required_strings=["fox", ["café", "the end"], "ox"], max_tokens=16, **search, **more)
    assert found and all("fox" in each.text and re.search("café|the end", each.text) for each in found)
    if "logit_bias" in more:
        assert found[0].finish_reason == "stop"


@any_search
def test_required_strings_go_inside_a_schema_and_narrow_the_choices(llm, search):
    schema = {
        "properties": {"a": {"type": "string", "maxLength": 12}},
        "required": ["a"],
        "additionalProperties": False,
    }
    quote = llm.tokenize('"')[0]
    fields = {"guided_json": schema | {"type": "object"}, "max_tokens": 40, "logit_bias": {quote: 2}}
    assert "fox" in json.loads(outputs(llm, required_strings=["fox"], **fields, **search)[0].text)["a"]
    choices = ["fog", "a fox", "hen", "foxes"]
    found = outputs(llm, required_strings=["fox"], guided_choice=choices, **search)
    assert all("fox" in each.text and choices[each.item_index] == each.text for each in found)


def test_what_cannot_hold_names_both_controls(llm):
    with refused("required_strings", "banned_strings"):
        outputs(llm, required_strings=["a Fox"], banned_strings=["fox"], banned_strings_ignore_case=True)
    with refused("required_strings", "max_tokens"):
        outputs(llm, required_strings=["quick brown fox"], max_tokens=3)
    with refused("required_strings", "guided_choice"):
        outputs(llm, required_strings=["fox"], guided_choice=["hen"])
    for regex in "[0-9]+", "[0-9]":
        [output] = outputs(llm, required_strings=["fox"], guided_regex=regex, max_tokens=9, temperature=0)
        assert output.finish_reason == "error" and "required_strings and the constraint" in output.stop_reason


@pytest.mark.parametrize("beams", [1, 4])
def test_sequence_bias_equals_transformers(llm, micro_oracle, beams):
    [plain] = outputs(llm, max_tokens=6, beam_width=beams)
    tokens = plain.token_ids
    bias = [[[tokens[0]], 0.3], [[PROMPT[-1], *tokens[:2]], -5.0], [[77], 1.5], [[77, 99], 4.0], [[77, 99, 77], -2.0]]
    theirs = micro_oracle.generate(
        torch.tensor([PROMPT]), sequence_bias=bias, num_beams=beams, max_new_tokens=10, do_sample=False
    )
    [ours] = outputs(
        llm, sequence_bias=bias, max_tokens=10, **({"beam_width": beams} if beams > 1 else {"temperature": 0})
    )
    assert ours.token_ids == theirs[0, len(PROMPT) :].tolist() and ours.token_ids[:6] != tokens


@any_search
def test_a_processor_sees_its_row_and_equals_the_bias_that_it_imitates(llm, search):
    calls = []

    def favour(prompt, output, logits):
        calls.append((prompt, output, logits.dtype, logits.shape))
        return logits + 2 * (np.arange(500) == 77)

    fields = {"max_tokens": 6, "ignore_eos": True, "no_repeat_ngram_size": 2, **search}
    found = outputs(llm, logits_processors=[favour], **fields)
    assert [each.token_ids for each in found] == [each.token_ids for each in outputs(llm, logit_bias={77: 2}, **fields)]
    assert all((PROMPT, found[0].token_ids[:length], np.float32, (500,)) in calls for length in range(6))


@any_search
@pytest.mark.parametrize("broken", [lambda logits: 1 / 0, lambda logits: None, lambda logits: logits[:9]])
def test_a_broken_processor_ends_its_request_alone(llm, search, broken):
    plain = SamplingParams(max_tokens=8, ignore_eos=True, **search)
    processors = [lambda _, output, logits: broken(logits) if len(output) == 3 else logits]
    failing = SamplingParams(max_tokens=8, ignore_eos=True, logits_processors=processors, **search)
    before, failed, after = llm.generate([PROMPT] * 3, [plain, failing, plain])
    for result in before, after:
        assert [each.token_ids for each in result.outputs] == [
            each.token_ids for each in llm.generate(PROMPT, plain)[0].outputs
        ]
    assert {(each.finish_reason, len(each.token_ids)) for each in failed.outputs} == {("error", 3)}
    assert "logits_processors" in failed.outputs[0].stop_reason and llm.stats()["kv_tokens_used"] == 0


def test_groups_that_agree_give_one_output_with_the_first_ones_score(llm):
    [greedy] = outputs(llm, beam_width=1, max_tokens=5)
    [only] = outputs(llm, beam_width=3, n=3, num_beam_groups=3, diversity_penalty=1e-4, max_tokens=5)
    assert (only.token_ids, only.score) == (greedy.token_ids, pytest.approx(greedy.score, abs=1e-5))


def test_groups_are_kept_apart_in_the_last_step_too(llm):
    found = outputs(llm, beam_width=4, n=4, num_beam_groups=4, diversity_penalty=50, max_tokens=1, min_tokens=1)
    assert len({output.token_ids[0] for output in found}) == 4


@pytest.mark.slow
def test_sampled_beams_are_draws_without_replacement(llm):
    fields = {"allowed_token_ids": [EOS, 50, 60], "max_tokens": 2, "logit_bias": {50: 0.6}, "temperature": 0.7}

    def chance(sequence):
        total = 1.0
        for length, token in enumerate(sequence):
            seen = []
            outputs(
                llm,
                PROMPT + list(sequence[:length]),
                **fields | {"max_tokens": 1},
                logits_processors=[lambda *given, seen=seen: seen.append(given[2]) or given[2]],
            )
            weights = np.exp(seen[0].astype(float) / 0.7)
            total *= weights[token] / weights[fields["allowed_token_ids"]].sum()
        return float(total)

    chances = {each: chance(each) for each in [(EOS,), *itertools.product([50, 60], [EOS, 50, 60])]}
    params = [SamplingParams(beam_width=2, n=2, beam_sampling=True, seed=seed, **fields) for seed in range(2000)]
    drawn = Counter(
        tuple(tuple(each.token_ids) for each in result.outputs) for result in llm.generate([PROMPT] * 2000, params)
    )
    pairs = list(itertools.permutations(chances, 2))
    expected = np.array([chances[first] * chances[second] / (1 - chances[first]) for first, second in pairs])
    assert sum(drawn[pair] for pair in pairs) == 2000
    assert chisquare([drawn[pair] for pair in pairs], 2000 * expected / expected.sum()).pvalue > 1e-3


def test_xtc_acts_as_often_as_it_is_asked_to(llm):
    fields = {"allowed_token_ids": [50, 60], "logit_bias": {50: 1}, "max_tokens": 1, "temperature": 0, "seed": 1}
    found = outputs(llm, n=1000, xtc_probability=0.3, **fields)
    assert 250 < sum(each.token_ids == [60] for each in found) < 350


def test_dry_breaks_a_loop_unless_it_holds_a_breaker(llm):
    [x], [colon] = llm.tokenize("x"), llm.tokenize(":")

    def first_run(token):
        [output] = outputs(llm, logit_bias={token: 60}, dry_multiplier=0.8, max_tokens=20, temperature=0)
        return len(list(itertools.takewhile(token.__eq__, output.token_ids)))

    assert 8 < first_run(x) < 13 and first_run(colon) == 20


@pytest.mark.parametrize(
    "fields",
    [
        {"banned_strings": "fox"},
        {"banned_strings": [""]},
        {"banned_strings": ["a" * (limits.MAX_BANNED_STRING_BYTES + 1)]},
        {"required_strings": [[]]},
        {"required_strings": ["a"] * (limits.MAX_REQUIRED_STRINGS + 1)},
        {"sequence_bias": [[1, 2]]},
        {"sequence_bias": [[[9999], 2]]},
        {"phrase_bias": {"a": 101}},
        {"logits_processors": ["print"]},
        {"beam_sampling": True},
        {"num_beam_groups": 2, "beam_width": 3, "diversity_penalty": 1},
        {"diversity_penalty": 1, "beam_width": 4},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_bad_values_are_refused_by_name(micro_llm, fields):
    with refused(next(iter(fields))):
        outputs(micro_llm, **fields)
