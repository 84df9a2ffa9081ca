"""A model's generation_config.json, against transformers' reading of it."""

import json
import shutil

import pytest
import torch
import transformers

from logitry import LLM, SamplingParams
from logitry.batch.records import Line
from logitry.batch.worker import Worker
from logitry.server.options import BatchOptions
from tests.checkpoints import EOS, load_oracle
from tests.refusals import refused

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


def test_no_key_of_transformers_is_refused_at_its_default(defaults):
    config = transformers.GenerationConfig().to_dict() | transformers.GenerationConfig._get_default_generation_params()
    assert defaults(config, max_tokens=5) == SamplingParams(temperature=0, top_k=50, max_tokens=5)
    assert defaults({"max_length": 512, "cache_implementation": "static"}) == SamplingParams(temperature=0)


def test_a_given_limit_lowers_a_default(defaults):
    params = defaults(BEAMS | {"min_new_tokens": 5}, max_tokens=2, beam_width=1)
    assert (params.min_tokens, params.n) == (2, 1)


@pytest.mark.parametrize(
    ("key", "config"),
    [
        ("typical_p", {"do_sample": True, "typical_p": 0.5}),
        ("do_sample", {"do_sample": True, "num_beams": 2}),
        ("max_length", {"max_length": 100}),
        ("bad_words_ids", {"bad_words_ids": [[1, 2]]}),
        ("top_p", {"top_p": "high"}),
        ("a_later_key", {"a_later_key": 3}),
    ],
)
def test_what_cannot_be_honoured_is_named(defaults, key, config):
    with refused(key, f"generation_config.json has {key}"):
        defaults(config)


def test_requests_take_the_defaults_only_when_asked(configured):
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
    expected = [(2, 12, True), (1, 2, True), (2, 6, True), (2, 12, False)]
    assert answers("auto", body, *(body | other for other in others)) == expected
