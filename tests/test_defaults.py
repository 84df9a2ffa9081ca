"""What a request gets for the fields that it leaves out, and generation_config.json as transformers reads it."""

import json
import math
import pickle
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

from logitry import LLM, SamplingParams
from logitry.batch.records import Line
from logitry.batch.worker import Worker
from logitry.service.options import BatchOptions
from tests.checkpoints import EOS, load_oracle

PROMPT = [40, 41, 42]
BEAMS = {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 0.5, "early_stopping": True, "max_new_tokens": 6}


@pytest.fixture
def configured(micro_model, tmp_path):
    def configured(**config):
        shutil.copytree(micro_model, tmp_path, dirs_exist_ok=True)
        (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": EOS, "pad_token_id": 0} | config))
        return tmp_path

    return configured


@pytest.fixture
def defaults(configured):
    def defaults(config, **fields):
        with LLM(configured(**config), dtype="float32", threads=1) as llm:
            return llm.default_params(**fields)

    return defaults


@pytest.mark.parametrize(
    "config",
    [
        {"max_new_tokens": 12, "max_length": 5, "repetition_penalty": 1.5, "temperature": 5.0, "typical_p": 0.5},
        {"max_new_tokens": 12, "suppress_tokens": list(range(3, 400)), "bad_words_ids": [[n] for n in range(400, 480)]},
        {"max_new_tokens": 12, "min_new_tokens": 8, "suppress_tokens": list(range(3, 497)), "no_repeat_ngram_size": 3},
        {"max_new_tokens": 12, "suppress_tokens": list(range(3, 497)), "bad_words_ids": [[497, 497], [498, 499, 498]]},
        BEAMS,
    ],
)
def test_outputs_equal_those_of_transformers(configured, config):
    folder = configured(**config)
    oracle = load_oracle(folder)
    rows = oracle.generate(torch.tensor([PROMPT]), attention_mask=torch.ones(1, 3))[:, 3:].tolist()
    with LLM(folder, dtype="float32", threads=1) as llm:
        [result] = llm.generate(PROMPT, llm.default_params())
    assert [output.token_ids for output in result.outputs] == rows


def test_sampling_has_transformers_own_default(defaults):
    top_k = transformers.GenerationConfig._get_default_generation_params()["top_k"]
    config = {"do_sample": True, "temperature": 0.6, "top_p": 0.9}
    assert defaults(config) == SamplingParams(temperature=0.6, top_p=0.9, top_k=top_k)
    assert defaults(config, top_k=0, top_p=None, seed=1) == SamplingParams(temperature=0.6, top_p=0.9, seed=1)


def test_no_key_of_transformers_is_skipped_at_its_default(defaults, caplog):
    config = transformers.GenerationConfig().to_dict() | transformers.GenerationConfig._get_default_generation_params()
    assert defaults(config) == SamplingParams(temperature=0, top_k=50, early_stopping=False)
    assert defaults({"max_length": 512, "cache_implementation": "static"}) == SamplingParams(temperature=0)
    assert not caplog.records


@pytest.mark.parametrize(
    ("key", "config"),
    [
        ("typical_p", {"do_sample": True, "typical_p": 0.5}),
        ("do_sample", {"do_sample": True, "num_beams": 2}),
        ("max_length", {"max_length": 100}),
        ("suppress_tokens", {"suppress_tokens": [500]}),
        ("top_p", {"top_p": "high"}),
        ("a_later_key", {"a_later_key": 3}),
    ],
)
def test_what_cannot_be_honoured_is_skipped_and_named_once(configured, caplog, key, config):
    with LLM(configured(**config, max_new_tokens=None, repetition_penalty=1.5), threads=1) as llm:
        llm.generate([PROMPT] * 2, SamplingParams(max_tokens=1))
        assert llm.default_params().repetition_penalty == 1.5
    assert caplog.text.count(f"skipped: '{key}'") == 1


SAMPLING = {"do_sample": True, "temperature": 0.6}
DIGITS = {"guided_regex": "[0-9]+"}


@pytest.mark.parametrize(
    ("config", "fields", "expected"),
    [
        ({}, {}, {"temperature": 1}),
        ({}, DIGITS, {"temperature": 0}),
        ({}, DIGITS | {"n": 1, "repetition_penalty": 1.1}, {"temperature": 0}),
        *(({}, DIGITS | draws, {"temperature": 1}) for draws in ({"seed": 0}, {"n": 2}, {"best_of": 2}, {"top_p": 1})),
        ({}, DIGITS | {"temperature": 1}, {"temperature": 1}),
        ({"do_sample": False}, {}, {"temperature": 0}),
        ({"do_sample": False}, {"seed": 0}, {"temperature": 1}),
        (SAMPLING, DIGITS, {"temperature": 0.6, "top_k": 50}),
        (SAMPLING, {"temperature": 1, "top_k": 0}, {"temperature": 1, "top_k": 0}),
        (BEAMS, DIGITS, {"beam_width": 3, "n": 2, "max_tokens": 6}),
        (BEAMS, {"temperature": 0}, {"beam_width": None, "n": 1}),
        (BEAMS, {"best_of": 4}, {"beam_width": None, "length_penalty": 1}),
        (BEAMS, {"beam_width": 1, "early_stopping": False}, {"n": 1, "length_penalty": 0.5, "early_stopping": False}),
        (BEAMS, {"n": 5, "min_tokens": 9}, {"beam_width": 5, "max_tokens": 9}),
        (BEAMS | {"min_new_tokens": 5}, {"max_tokens": 2}, {"min_tokens": 2}),
        (BEAMS | {"min_new_tokens": 5}, {"guided_choice": ["a"]}, {"min_tokens": 0, "max_tokens": None}),
        ({}, {"required_strings": ["a"], "beam_width": 2}, {"early_stopping": True}),
        ({"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1}, {"n": 5}, {"beam_width": 5}),
        ({"stop_strings": ["a"]}, {"stop": []}, {"stop": (), "include_stop_str_in_output": None}),
        ({"suppress_tokens": [7]}, {"sequence_bias": [[[8], 1]]}, {"sequence_bias": (((7,), -math.inf), ((8,), 1))}),
    ],
)
def test_what_a_request_leaves_out(configured, config, fields, expected):
    copied = pickle.loads(pickle.dumps(replace(SamplingParams(**fields), logprobs=0)))  # which sets no other field
    with LLM(configured(**config), threads=1) as llm:
        [request] = llm._runtime.prepare([PROMPT], copied)
    assert {name: getattr(request.params, name) for name in expected} == expected


def test_the_models_limit_is_cut_to_what_fits(configured):
    with LLM(configured(max_new_tokens=20, min_new_tokens=20), threads=1) as llm:
        assert [len(result.outputs[0].token_ids) for result in llm.generate([PROMPT, [40] * 509])] == [20, 3]


def test_ranking_takes_none_of_the_models_settings(configured, micro_llm):
    with LLM(configured(**BEAMS, repetition_penalty=2.0), dtype="float32", threads=1) as llm:
        assert llm.rank("a b", ["a", "b"]) == micro_llm.rank("a b", ["a", "b"])


def test_batch_lines_take_the_models_settings_unless_told_not_to(configured):
    def answers(mode, *bodies):
        worker = Worker(str(configured(**BEAMS)), BatchOptions(threads=1, generation_config=mode))
        requests = [{"custom_id": str(n), "url": "/v1/completions", "body": body} for n, body in enumerate(bodies)]
        lines = [Line(n, f"batch_req_{n}", json.dumps(request).encode()) for n, request in enumerate(requests)]
        records = sorted(worker.answer(lines))
        worker.close()
        replies = [json.loads(record)["response"]["body"] for record in records]
        return [(len(r["choices"]), r["usage"]["completion_tokens"], "score" in r["choices"][0]) for r in replies]

    body = {"prompt": PROMPT, "ignore_eos": True}
    assert answers("none", body) == [(1, 16, False)]
    others = [{"max_tokens": 2, "n": 1}, {"prompt": [40] * 509}, {"use_beam_search": False}]
    expected = [(2, 12, True), (1, 2, True), (2, 6, True), (1, 6, False)]
    assert answers("auto", body, *(body | other for other in others)) == expected
