"""Every backend must do what plain.py says."""

import contextlib
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from logitry.backends import load_backend
from logitry.contract.controls import NO_TOKEN, Bias, Timestamps
from logitry.contract.options import EngineOptions
from tests.backends import plain
from tests.backends.cases import beams, ints, random_request, samples, steered_request
from tests.backends.driver import Driver
from tests.backends.subjects import FAMILIES, STATES, table_subject, tied, tied_table, transformers_subject
from tests.tiers import slow, slow_but

BACKENDS = {
    "native": {"backend": "native", "device": "cpu", "threads": 2},
    "torch": {"backend": "torch", "device": "cpu", "threads": 1},  # its threads spin, which is slow on a busy machine
}
if torch.cuda.is_available():
    BACKENDS["cuda"] = {"backend": "torch", "device": "cuda"}


@pytest.fixture(params=BACKENDS)
def drive(request):
    """A function from a subject to a new Driver. Drivers of one subject share a backend."""
    options = EngineOptions(dtype="float32", kv_cache_tokens=9000, **BACKENDS[request.param])
    with contextlib.ExitStack() as stack:
        backends = {}

        def driver(subject, **settings):
            if subject.logits not in backends:
                backends[subject.logits] = stack.enter_context(contextlib.closing(load_backend(subject.setup, options)))
            return Driver(backends[subject.logits], subject, **settings)

        yield driver


@pytest.mark.parametrize("size", [37, *map(slow, (128, 331, 1300))])
def test_random_combinations_of_controls(drive, size):
    subject, seen = tied(size), Counter()
    for seed in range(30):
        driver, groups = drive(subject, seed=seed), []
        rng = driver.rng
        for _ in range(3):  # new requests join those of the windows before
            for _ in range(rng.integers(1, 4)):
                groups += random_request(rng, subject, chance=rng.choice([0.1, 0.35, 0.6]))
                groups[-1].prompt.scored, groups[-1].prompt.chunk = rng.random() < 0.3, rng.choice([4, 99, 99])
            driver.run(groups, steps=3, stop_after=rng.integers(1, 4), retire=0.03)
        driver.run(groups, steps=2)
        seen += driver.seen
    assert set(seen) == {"tie", "forced", "stopped", "no token", "scored"}


@pytest.mark.parametrize("size", [37, slow(331)])
def test_random_combinations_with_steering(drive, size):
    subject, seen = table_subject(np.random.default_rng(0).normal(0, 2, (STATES, size))), Counter()
    for seed in range(25):
        driver, groups = drive(subject, seed=seed), []
        for _ in range(3):
            groups += [group for _ in range(2) for group in steered_request(driver.rng, subject)]
            driver.run(groups, steps=4, stop_after=driver.rng.integers(2, 5))
        seen += driver.seen
    assert seen["pruned"] > 100 and seen["no token"]


def test_timestamps_pair_and_never_fall(drive):
    table = np.random.default_rng(0).normal(0, 2, (STATES, 130))
    fields = {"timestamps": Timestamps(first=70, latest_start=75, text_tokens=66), "end_ids": ints([66])}
    table[:, 66:] -= [*[3] * 4, *np.linspace(-2, 3, 60)]
    groups = [*samples([4], **fields), *samples([5], 6, temperature=1.0, **fields), *beams([6], 4, **fields)]
    drive(table_subject(table)).run([*groups, *samples([4])], steps=14)
    assert max(sum(token >= 70 for token in group.output) for group in groups) >= 5


@pytest.mark.parametrize("family", slow_but(["llama", "gemma4_text", "gpt_oss"], FAMILIES))
def test_logits_follow_each_rows_own_history(drive, family, tmp_path):
    driver = drive(transformers_subject(family, tmp_path))
    long, short = (driver.rng.integers(75, size=length).tolist() for length in (150, 9))
    groups = [
        *samples(short, 3, temperature=1.5, normalise=True, prompt_logprobs=2),
        *beams(long, 4, logprobs=1),
        *beams(short[:1], 3, end_ids=ints([5, 6]), max_tokens=6),
        *samples(long[:40], max_tokens=2, normalise=True),
    ]
    groups[0].prompt.scored, groups[0].prompt.chunk, groups[3].prompt.chunk = True, 5, 139
    driver.run(groups, steps=4)
    driver.run(groups, steps=4)
    driver.preempt(groups)
    driver.run(groups, steps=3, stop_after=2)
    driver.run(groups, steps=2)
    assert [group.generated for group in groups] == [8, 8, 8, 8, 6, 2]


def test_a_search_wider_than_the_vocabulary(drive):
    groups = [*beams([3], 100, end_ids=ints([0, 4])), *samples([3]), *beams([5], 2)]
    drive(tied(37)).run(groups, steps=3)
    assert len(groups[0].rows) == 100


def test_equal_logits_everywhere(drive):
    groups = [*beams([3], 6, logprobs=20), *samples([3]), *samples([3], 8, temperature=1.0, top_k=2)]
    drive(table_subject(np.zeros((STATES, 700)))).run(groups, steps=3)
    assert groups[1].output == [0, 0, 0]


@pytest.mark.parametrize(
    "cuts",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 6},
        {"top_p": 0.7},
        {"min_p": 0.15},
        {"top_k": 12, "top_p": 0.8, "temperature": 1.7},
        {"top_n_sigma": 1.0, "temperature": 3.0},
        {"xtc_probability": 1.0, "xtc_threshold": 0.03, "top_p": 0.8, "min_p": 0.02, "temperature": 0.8},
        {"top_k": 40, "top_p": 0.95, "min_p": 0.1, "bias": Bias(ints([2, 300]), np.array([-3, 6], np.float32))},
    ],
    ids=lambda cuts: "-".join(cuts) or "plain",
)
def test_draws_follow_the_distribution(drive, cuts):
    subject, drawn = tied(331), []
    for seed in range(4):
        groups = samples([4], 1000, **{"temperature": 1.0, "seed": seed << 32, **cuts})
        drive(subject, check=False).run(groups, steps=1)
        drawn += [group.output[0] for group in groups]
    assert_drawn_from(drawn, subject, groups[0])


def assert_drawn_from(drawn, subject, group):
    prompt, controls = group.prompt.tokens, group.controls
    scores = plain.shaped(subject.logits(prompt), controls, subject.setup.known_tokens, prompt, [], None)
    expected = plain.distribution(scores, controls) * len(drawn)
    counts = np.bincount(drawn, minlength=subject.size)
    assert not counts[expected == 0].any()
    bins = np.where(expected >= 5, np.arange(subject.size) + 1, 0)  # the rare tokens share one
    counts, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


@pytest.mark.parametrize("cut", [{"temperature": 1e-38}, {"top_k": 1}, {"top_p": 1e-30}, {"min_p": 1.0}], ids=str)
def test_the_likeliest_token_survives_the_harshest_cut(drive, cut):
    table = np.random.default_rng(0).normal(0, 5, (STATES, 331))
    greedy, *drawn = groups = samples([4]) + samples([4], 4, **{"temperature": 1.0, **cut})
    drive(table_subject(table)).run(groups, steps=5)
    assert all(group.output == greedy.output for group in drawn)


def test_draws_depend_on_seed_sample_index_and_position_only(drive):
    subject = table_subject(np.repeat(tied_table(331)[:1], STATES, axis=0))  # the same logits at every step
    drawing = {"temperature": 2.0, "top_p": 0.9, "seed": 2**63 + 5}
    together = samples([4], 3, **drawing)
    others = samples([4], **{**drawing, "seed": 5}) + samples([4], **{**drawing, "seed": 2**63 + 6})
    drive(subject).run(together + others, steps=12)
    assert len({tuple(group.output) for group in together + others}) == 5
    assert len(set(together[0].output)) > 4

    alone, driver = samples([9, 9, 2], first_index=2, **drawing), drive(subject)
    driver.run(beams([1], 3) + alone, steps=5)
    driver.run(alone, steps=7)
    assert alone[0].output == together[2].output


@pytest.mark.parametrize("poisoned", [slice(None), slice(0, 1), slice(70, 200, 3)], ids=["all", "first", "some"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_broken_logits_give_no_token_outside_the_vocabulary(drive, poisoned, poison):
    table = tied_table(331)
    table[:, poisoned] = poison
    drawing = [{}, {"temperature": 1.0}, {"temperature": 1.0, "top_k": 3}, {"temperature": 1.0, "top_p": 0.5}]
    groups = [group for fields in drawing for group in samples([4], **fields)] + beams([4], 3)
    drive(table_subject(table), check=False).run(groups, steps=3)
    tokens = [token for group in groups for row in group.rows for token in row.tokens]
    assert all(NO_TOKEN <= token < 331 for token in tokens + [token for group in groups for token in group.output])
