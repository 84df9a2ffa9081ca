"""`decide`, against transformers' forward pass and its decision pipeline."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import AsyncLLM, InvalidRequest
from logitry.api.decisions import openai_format
from logitry.api.decisions.default_prompt import DefaultPrompt
from logitry.service.endpoints import Endpoints
from logitry.service.options import BatchOptions
from tests.checkpoints import load_oracle
from tests.conventions import real_template
from tests.engines import load
from tests.models.tiny import save_case

TEXT = "the cat sat on the mat, and then it ran"
VALUES = ["in", "in the hat", "a", "on the mat"]
QUESTIONS = [
    {"type": "choice", "name": "where", "instructions": "Where?", "choices": [{"value": each} for each in VALUES]},
    {"type": "predicate", "instructions": "Where it sat is a mat."},
    {"type": "score", "instructions": "Fast?", "levels": [{"label": "no"}, {"label": "so", "description": "very"}]},
]
NAMED = {
    "sat": {"type": "noul", "instructions": "Did it sit?", "criteria": {"false": "It stood"}},
    "who": {"type": "choice", "instructions": {"ask": "who"}, "criteria": {"cat": None, "dog": ["it", "barks"]}},
    "fast": {"type": "score", "criteria": ["slow", {"very": True}, "quick"]},
}


def shares(answer):
    if answer["type"] == "predicate":
        return [answer["probability"], 1 - answer["probability"]]
    return [each["probability"] for each in answer["probabilities"]]


def laid_out(llm, given, questions):
    read = openai_format.read_input(given, llm._runtime.gallery()), openai_format.read_questions(questions)
    return DefaultPrompt(llm._runtime).lay_out(*read)


@torch.no_grad()
def expected_shares(oracle, prompt, answers):
    """Of all outputs, those that begin with an answer and with no longer one."""

    def chance(answer):
        logprobs = oracle(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :].double().log_softmax(-1)
        return logprobs[range(len(answer)), answer].sum().exp().item()

    chances = dict(zip(answers, map(chance, answers), strict=True))
    own = [2 * chances[one] - sum(chances[each] for each in answers if each[: len(one)] == one) for one in answers]
    return np.array(own) / sum(own)


@pytest.mark.parametrize(
    ("case", "variants"),
    [
        ("gemma3", [{"kv_cache_tokens": 200}, {"max_num_seqs": 1}]),
        ("qwen3_5", [{"recurrent_states": 2}, {"recurrent_states": 3, "max_num_seqs": 3}]),
        ("lfm2, biases", []),
    ],
)
def test_each_answer_is_that_of_its_own_prompt(case, variants, tmp_path):
    oracle = load_oracle(folder := save_case(case, tmp_path))
    with load(folder, enable_prefix_caching=False) as llm:
        answers, computed = llm.decide(TEXT, QUESTIONS), llm.stats()["prompt_tokens_computed_total"]
        assert [llm.decide(TEXT, [question])[0] for question in QUESTIONS] == answers
        shared, branches = laid_out(llm, TEXT, QUESTIONS)
        assert computed <= len(shared)
    for answer, (question, options) in zip(answers, branches, strict=True):
        assert np.log(shares(answer)) == pytest.approx(
            np.log(expected_shares(oracle, shared + question, options)), abs=2e-3
        )
    for options in [{"max_num_batched_tokens": 7}, *variants]:
        with load(folder, **options) as llm:
            assert llm.decide(TEXT, QUESTIONS[::-1]) == answers[::-1]
    with load(folder, backend="torch") as llm:
        for answer, same in zip(answers, llm.decide(TEXT, QUESTIONS), strict=True):
            assert np.log(shares(same)) == pytest.approx(np.log(shares(answer)), abs=2e-3)


def test_a_question_is_run_once_however_many_answers_fork_from_it(tmp_path):
    question = QUESTIONS[0] | {"choices": [{"value": f"w{number}"} for number in range(20)]}
    with load(save_case("qwen3_5", tmp_path)) as llm:
        shared, [(asked, options)] = laid_out(llm, TEXT, [question])
        decision = openai_format.decision(llm._runtime, TEXT, [question])
    assert decision.input_tokens == len(shared) + len(asked) + sum(len(option) - 1 for option in options)


WORDS = st.lists(st.sampled_from(["a", " ", "\n", '"', "true", "1", "é", "<|im_end|>", "x" * 101]), max_size=3).map(
    "".join
)


@settings(max_examples=25)
@given(WORDS, WORDS, st.lists(WORDS | st.booleans(), min_size=2, max_size=3, unique=True))
def test_any_text_stays_text_and_any_values_are_told_apart(micro_llm, text, instructions, values):
    question = {"type": "choice", "instructions": instructions, "choices": [{"value": value} for value in values]}
    shared, [(asked, options)] = laid_out(micro_llm, text, [question])
    tokens = [*shared, *asked, *(token for option in options for token in option)]
    assert tokens.count(2) == micro_llm.render_chat([{"role": "user", "content": "a"}]).count(2)
    assert len(set(options)) == len(values) and all(options)
    if "<|" not in (prompt := micro_llm.detokenize(shared + asked)).replace("<|im_end|>\n<|", "").replace(
        "<|im_start", ""
    ):
        assert micro_llm.tokenize(prompt) == [*shared, *asked]


def test_the_answers_follow_from_the_probabilities(micro_model, micro_llm):
    choice, predicate, score = answers = micro_llm.decide(TEXT, QUESTIONS)
    assert (choice["name"], predicate["name"]) == ("where", None)
    assert choice["choice"] == VALUES[np.argmax(shares(choice))]
    assert score["score"] == pytest.approx(shares(score)[1])
    assert [(each["value"], each["label"]) for each in score["probabilities"]] == [(0, "no"), (1, "so")]
    with load(micro_model, AsyncLLM) as llm:
        assert asyncio.run(llm.decide([{"role": "user", "content": TEXT}], QUESTIONS)) == answers


def test_a_conversation_is_shown_as_data(micro_llm):
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be fair."}]},
        {"role": "user", "content": [{"type": "input_json", "data": {"é": 1}}]},
        {"type": "function_call", "call_id": "c", "namespace": "shop", "name": "find", "arguments": "x"},
        {"type": "function_call_output", "call_id": "c", "output": "none"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
    ]
    prompt = micro_llm.detokenize(laid_out(micro_llm, items, QUESTIONS)[0])
    assert prompt.startswith("<|im_start|>system\nBe fair.<|im_end|>")
    assert json.loads(prompt[prompt.index("[") : prompt.rindex("]") + 1]) == [
        {"role": "user", "content": '{"é": 1}'},
        {"role": "assistant", "calls": "shop.find", "with": "x"},
        {"role": "tool", "name": "shop.find", "content": "none"},
        {"role": "assistant", "content": "No."},
    ]


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n</think>\n\n"),
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_thinking_models_do_not_think(marked_model, template, ending):
    with load(marked_model, chat_template=real_template(template)) as llm:
        _, [(asked, _)] = laid_out(llm, TEXT, [{"type": "predicate", "instructions": "<think>"}])
        assert llm.detokenize(asked).endswith(f'{ending}The answer is "')


@pytest.mark.parametrize(
    ("given", "questions", "param"),
    [
        (None, QUESTIONS, "input"),
        ("a " * 600, QUESTIONS, "input"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], QUESTIONS, "input[0].content[0].type"),
        ([{"type": "function_call_output", "call_id": "c", "output": ""}], QUESTIONS, "input[0].call_id"),
        (TEXT, [], "questions"),
        (TEXT, QUESTIONS * 134, "questions"),
        (TEXT, [QUESTIONS[1], QUESTIONS[1] | {"instructions": "a " * 500}], "questions[1]"),
        (TEXT, [{"type": "predicate"}], "questions[0].instructions"),
        (TEXT, [QUESTIONS[1] | {"choices": []}], "questions[0].choices"),
        (TEXT, [QUESTIONS[0] | {"choices": [{"value": "a"}] * 2}], "questions[0].choices"),
        (TEXT, [QUESTIONS[0] | {"choices": [{"value": "a"}, {"value": 1}]}], "questions[0].choices[1].value"),
        (TEXT, [QUESTIONS[2] | {"levels": ["low", "high"]}], "questions[0].levels[0]"),
    ],
)
def test_a_refusal_names_the_field(micro_llm, given, questions, param):
    with pytest.raises(InvalidRequest) as refusal:
        micro_llm.decide(given, questions)
    assert refusal.value.param == param


def test_very_many_options_of_long_questions_are_refused(micro_llm, monkeypatch):
    monkeypatch.setattr("logitry.api.decisions.decision._MOST_PLACES", 300)
    assert micro_llm.decide(TEXT, QUESTIONS[1:2])
    with pytest.raises(InvalidRequest, match="again for each option"):
        micro_llm.decide(TEXT, QUESTIONS)


def with_files(model, folder, files):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(folder)


def system_one(llm, state):
    work = Endpoints(llm._runtime, "m", BatchOptions()).call("/v1/systemone", {"state": state, "questions": NAMED})
    work._results = dict(zip(work.requests, llm._run(work.requests), strict=True))
    return work.reply()["answers"]


LABELS = {"labels": {"noul": ["n", "y"], "score": ["0", "1", "2"]}, "noul_options": ["false", "true"]}
FIELDS = "{{ question.name }} t<|split|>he {{ question | tojson }}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"decision.json": {}},
        {"decision.json": LABELS | {"temperature": {"choice": 2.5}}},
        {"decision.json": LABELS, "decision_template.jinja": "{{ bos_token }}{{ state }}" + FIELDS + "<|mark|>."},
        {"decision_template.jinja": FIELDS + "{{ state }}"},
    ],
)
def test_a_checkpoints_own_prompt_gives_transformers_answers(tiny_model, tmp_path, files):
    folder, state = with_files(tiny_model, tmp_path, files), {"text": f"{TEXT} é"}
    expected = transformers.pipeline("decision", model=folder, device="cpu")({"state": state, "questions": NAMED})
    with load(folder) as llm:
        answers = system_one(llm, state)
        assert system_one(llm, "a<|mark|>b") != system_one(llm, "a<|mark|>c")
    for name, answer in expected.items():
        assert answers[name] == {
            key: it if key == "legend" else pytest.approx(it, abs=1e-4) for key, it in answer.items()
        }


def test_what_a_checkpoint_asks_beyond_that_is_refused(micro_model, tmp_path):
    cases = {
        "adapter": {"decision.json": {"adapter": "lora"}},
        "sort_choices": {"decision.json": {"sort_choices": True}},
        "a token of its own": {"decision.json": {"labels": {"choice": ["a", "a", "b", "c"]}}},
        "labels for 2": {"decision.json": {"labels": {"choice": ["a", "b"]}}},
        "several places": {"decision_template.jinja": "a<|mark|>b<|mark|>"},
        "one prompt": {"decision_template.jinja": "{{ questions }}"},
        "decision head": {"judge_config.json": {}},
    }
    with load(with_files(micro_model, tmp_path, {})) as llm:
        for cause, files in cases.items():
            with_files(micro_model, tmp_path, files)
            with pytest.raises(InvalidRequest, match=cause):
                llm.decide(TEXT, QUESTIONS)
            (tmp_path / next(iter(files))).unlink()
