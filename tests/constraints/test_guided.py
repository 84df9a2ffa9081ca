"""Constraints through the whole engine, with the other controls."""

import json
import math
import random
import re

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings

from logitry import LLM, SamplingParams
from logitry.constraints import masks
from logitry.constraints.grammars.grammar import GrammarCompiler, GrammarConstraint
from tests.checkpoints import EOS, oracle_beams, oracle_total
from tests.constraints.strategies import CHOICES, REGEXES, SCHEMAS
from tests.refusals import refused
from tests.strategies import CONTROLS, PROMPTS


def run(llm, prompt="Hello", **fields):
    return llm.generate(prompt, SamplingParams(**{"max_tokens": 40, **fields}))[0].outputs


def test_a_line_break_that_ends_json_is_no_part_of_the_text(micro_llm):
    [line_break] = micro_llm.tokenize("\n")
    params = SamplingParams(guided_json={"type": "integer", "minimum": 1}, logit_bias={line_break: 100})
    [output] = micro_llm.generate("Hello", params)[0].outputs
    assert line_break in output.token_ids and output.text.isdigit()
    assert "".join(delta.text for delta in micro_llm.stream("Hello", params)) == output.text


@pytest.mark.parametrize(
    ("field", "sources", "check"),
    [
        ("guided_regex", REGEXES, lambda regex, output: re.fullmatch(regex, output.text)),
        ("guided_json", SCHEMAS, lambda schema, output: jsonschema.validate(json.loads(output.text), schema) is None),
        ("guided_choice", CHOICES, lambda choices, output: choices.index(output.text) == output.item_index),
    ],
    ids=["regex", "json", "choice"],
)
def test_every_output_that_stops_satisfies_its_constraint(micro_llm, field, sources, check):
    reasons = []

    @settings(max_examples=200)
    @given(source=sources, fields=CONTROLS, prompt=PROMPTS)
    def attempt(source, fields, prompt):
        for output in run(micro_llm, prompt, **fields, **{field: source}):
            assert output.finish_reason != "stop" or check(source, output)
            reasons.append(output.finish_reason)

    attempt()
    assert reasons.count("stop") > len(reasons) / 2


def test_a_pydantic_class_with_everything_on(smollm):
    class Person(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        age: int = pydantic.Field(ge=0, le=120)

    fields = {"beam_width": 3, "n": 3, "min_tokens": 4, "logit_bias": {EOS: 5}, "repetition_penalty": 1.1}
    with LLM(smollm, device="cpu") as llm:
        prompt = llm.render_chat([{"role": "user", "content": "Ada is 36 years old. Describe her in JSON."}])
        outputs = run(llm, prompt, guided_json=Person, **fields)
    people = [Person.model_validate_json(output.text) for output in outputs]
    assert people[0] == Person(name="Ada", age=36) and len({output.text for output in outputs}) == 3


def test_a_ban_on_the_usual_spelling_leaves_the_others(micro_llm):
    letters = [token for letter in "in the" for token in micro_llm.tokenize(letter)]
    [output] = run(micro_llm, guided_regex="in the", allowed_token_ids=letters)
    assert output.token_ids == [*letters, EOS]


def test_beams_under_a_grammar_are_distinct_by_text(micro_llm):
    outputs = run(micro_llm, guided_regex="[ti][hn]e?", beam_width=32, n=32)
    assert sorted(output.text for output in outputs) == ["ih", "ihe", "in", "ine", "th", "the", "tn", "tne"]


@pytest.mark.parametrize("fields", [{}, {"beam_width": 3}], ids=str)
def test_a_pathological_pattern_fails_alone(tiny_model, fields):
    pattern, plain = "(([a-z ]{1,100}){1,100}){1,100}!", SamplingParams(max_tokens=30, guided_regex="[a-z ]+", seed=0)
    with LLM(tiny_model, device="cpu", kv_cache_tokens=1024) as llm:
        with refused("guided_regex", "too complex"):
            run(llm, guided_regex=pattern, **fields)
        hidden = SamplingParams(max_tokens=30, guided_regex=f"[0-9]{pattern}", **fields)
        failed, healthy = llm.generate(["Hello"] * 2, [hidden, plain])
        assert healthy.outputs == llm.generate("Hello", plain)[0].outputs
    [output] = failed.outputs
    assert output.finish_reason == "error" and "guided_regex is too complex" in output.stop_reason


def test_a_pattern_with_millions_of_states_gives_the_same_answer_each_time(tiny_model):
    pattern = "[a-z ]*[a-m][a-z ]{20}!"
    params = SamplingParams(guided_regex=pattern, seed=1, max_tokens=30)
    with LLM(tiny_model, device="cpu", kv_cache_tokens=1024) as llm:
        alone = [llm.generate("Once upon a time", params)[0].outputs for _ in range(2)]
        together, _ = llm.generate(["Once upon a time", "Hello"], params)
        beams = run(llm, guided_regex=pattern, beam_width=3, n=3, max_tokens=12)
    assert alone == [together.outputs] * 2 and len(beams) == 3
    for output in together.outputs + beams:
        assert re.fullmatch({"stop": pattern, "length": "[a-z ]+!?"}[output.finish_reason], output.text)


def random_items(draw, count):
    """Of several lengths, with duplicates, and with items that are prefixes of others."""
    return [draw.choices(range(100, 106), k=draw.randint(1, 4)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(12))
def test_beams_over_a_catalog_equal_transformers(micro_llm, micro_oracle, seed):
    draw = random.Random(seed)
    items, prompt, width = random_items(draw, 150), [20 + seed, 40], draw.choice([2, 5, 12])
    same = {"length_penalty": draw.choice([0.0, 1.0]), "early_stopping": draw.choice([False, True])}

    def allowed(_, sequence):
        path = sequence[len(prompt) :].tolist()
        return list({[*item, EOS][len(path)] for item in items if item[: len(path)] == path}) or [EOS]

    micro_llm.add_catalog("random", items)
    outputs = run(micro_llm, prompt, guided_catalog="random", beam_width=width, n=width, max_tokens=6, **same)
    expected = oracle_beams(micro_oracle, prompt, width, max_new_tokens=6, prefix_allowed_tokens_fn=allowed, **same)
    assert [output.token_ids for output in outputs] == [tokens for tokens, _ in expected]
    assert [output.score for output in outputs] == pytest.approx([score for _, score in expected], abs=1e-4)
    assert [output.item_index for output in outputs] == [items.index(tokens[:-1]) for tokens, _ in expected]


@pytest.mark.parametrize("penalty", [0, 1])
def test_a_beam_as_wide_as_the_catalog_equals_exhaustive_scoring(micro_llm, micro_oracle, penalty):
    items = random_items(random.Random(penalty), 60)
    micro_llm.add_catalog("random", items)
    outputs = run(micro_llm, [20], guided_catalog="random", beam_width=60, n=60, length_penalty=penalty)
    totals = {items.index(item): oracle_total(micro_oracle, [20], [*item, EOS]) for item in items}
    scores = {index: total / (len(items[index]) + 1) ** penalty for index, total in totals.items()}
    assert [output.item_index for output in outputs] == sorted(scores, key=scores.get, reverse=True)
    assert {output.item_index: output.score for output in outputs} == pytest.approx(scores, abs=1e-4)


def test_items_of_one_length_need_no_end_token_and_no_text(micro_llm):
    items = np.array([[3, 4], [3, 5], [6, 4]])  # special tokens
    micro_llm.add_catalog("codes", items)
    outputs = run(micro_llm, guided_catalog="codes", beam_width=8, n=8, max_tokens=2)
    outputs += run(micro_llm, guided_catalog="codes", max_tokens=2)
    assert sorted(output.item_index for output in outputs[:-1]) == [0, 1, 2]
    assert all((output.token_ids, output.text) == (items[output.item_index].tolist(), "") for output in outputs)


def test_a_catalog_is_replaced_and_removed_for_later_requests_only(micro_llm):
    micro_llm.add_catalog("pets", ["cat"])
    earlier = micro_llm.stream("Hello", SamplingParams(guided_catalog="pets"))
    micro_llm.add_catalog("pets", ["dog"])
    assert run(micro_llm, guided_catalog="pets")[0].text == "dog"
    micro_llm.remove_catalog("pets")
    assert "".join(delta.text for delta in earlier) == "cat"
    with refused("guided_catalog", "pets"):
        run(micro_llm, guided_catalog="pets")
    with refused("name", "pets"):
        micro_llm.remove_catalog("pets")


@pytest.mark.parametrize("search", [{"n": 12, "seed": 1}, {"beam_width": 12, "n": 12}], ids=["samples", "beams"])
def test_masks_computed_on_several_threads_change_no_output(micro_llm, monkeypatch, search):
    schema = {"type": "array", "minItems": 3, "items": {"type": "string", "pattern": "^[a-z]{2,6}$"}}
    monkeypatch.setattr(masks, "_SLOW_SECONDS", math.inf)
    in_series = run(micro_llm, guided_json=schema, **search)
    monkeypatch.setattr(masks, "_SLOW_SECONDS", 0)
    lanes, deal = [], GrammarConstraint.next_lane
    monkeypatch.setattr(GrammarConstraint, "next_lane", lambda self: lanes.append(deal(self)) or lanes[-1])
    monkeypatch.setattr(GrammarCompiler, "threads", property(lambda self: 3))
    assert run(micro_llm, guided_json=schema, **search) == in_series
    assert set(lanes) == {0, 1, 2}
