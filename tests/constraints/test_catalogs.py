"""Filters, updates and x-catalog, as a caller meets them."""

import itertools
import json

import jsonschema
import numpy as np
import pytest

from logitry import SamplingParams
from logitry.constraints.schema import embedded
from tests.refusals import refused

SEARCHES = [{"temperature": 0}, {"n": 6, "seed": 1, "temperature": 3}, {"beam_width": 6, "n": 6}]
AWKWARD = ['5" nail', "5", "café", "back\\slash", "two\nlines", "", "<|im_end|>", " lead", 'end"', "日本", "\x01"]
ITEM = {"type": "string", "x-catalog": "awkward"}


def run(llm, **fields):
    return llm.generate("Next:", SamplingParams(**fields))[0].outputs


@pytest.fixture
def llm(micro_llm):
    micro_llm.add_catalog("awkward", AWKWARD, ids=range(len(AWKWARD)))
    micro_llm.add_catalog("plain", ["5", "cafe", "tea"])
    return micro_llm


@pytest.mark.parametrize("search", SEARCHES)
def test_only_passing_items_come_and_as_many_as_asked(llm, search):
    codes = np.unique(np.random.default_rng(0).integers(30, 60, (5000, 3)), axis=0)
    llm.add_catalog(
        "goods", codes, ids=np.arange(len(codes)), tags=[["rare"] * (i % 600 == 0) for i in range(len(codes))]
    )
    outputs = run(llm, guided_catalog="goods", catalog_filter={"tags": ["rare"], "exclude_ids": [0]}, **search)
    assert len(outputs) == search.get("n", 1)
    for output in outputs:
        assert output.item_ids == [output.item_index] and output.item_index in range(600, len(codes), 600)
        assert output.token_ids[:3] == codes[output.item_index].tolist()


def test_an_item_ends_where_the_longer_ones_are_filtered_out(llm):
    llm.add_catalog("nested", [[30], [30, 31], [30, 31, 32]], ids=["a", "b", "c"])
    for kept in "abc":
        [output] = run(llm, guided_catalog="nested", catalog_filter={"ids": [kept]}, ignore_eos=True, min_tokens=9)
        assert (output.item_ids, output.finish_reason) == ([kept], "stop")


def test_a_request_keeps_the_catalogue_that_it_began_with(llm):
    llm.add_catalog("pets", ["the cat"], ids=[1])
    earlier = llm.stream("Next:", SamplingParams(guided_catalog="pets"))
    llm.update_catalog("pets", add=["a dog"], ids=[1], remove_ids=[1])
    assert "".join(delta.text for delta in earlier) == "the cat" and run(llm, guided_catalog="pets")[0].text == "a dog"


@pytest.mark.parametrize(
    ("name", "change", "param", "saying"),
    [
        ("awkward", {"add": ["x"]}, "ids", "must be given"),
        ("awkward", {"add": ["x"], "ids": ["3"]}, "ids", "remove_ids too"),
        ("awkward", {"add": ["x", "y"], "ids": [50, 50]}, "ids", "ids[1] repeats"),
        ("awkward", {"add": ["x"], "ids": [50, 51]}, "ids", "2 entries for 1"),
        ("awkward", {"add": ["x"], "ids": [True]}, "ids", "strings and integers"),
        ("awkward", {"add": ["x"], "ids": [50], "tags": ["new"]}, "tags", "tags[0]"),
        ("awkward", {"add": ["x", [9999]], "ids": [50, 51], "remove_ids": [0]}, "add", "add[1]"),
        ("awkward", {"add": ["x"], "ids": [50], "remove_ids": [0, 99]}, "remove_ids", "'99'"),
        ("plain", {"remove_ids": [0]}, "remove_ids", "without them"),
        ("other", {}, "name", "'awkward'"),
    ],
)
def test_a_refused_update_changes_nothing(llm, name, change, param, saying):
    with refused(param, saying):
        llm.update_catalog(name, **change)
    assert {one.text for one in llm.retrieve("a", "awkward", k=20)[0]} == set(AWKWARD)


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"catalog_filter": {"tag": ["a"]}}, "'tags'"),
        ({"catalog_filter": {"tags": "a"}}, "a list"),
        ({"catalog_filter": {"tags": ["a"]}, "guided_choice": ["a"]}, "needs guided_catalog"),
        ({"catalog_filter": {"tags": ["a"]}, "guided_json": {"title": "x-catalog"}}, "needs guided_catalog"),
        ({"catalog_filter": {"ids": []}, "guided_catalog": "awkward"}, "no item"),
        ({"catalog_filter": {"exclude_ids": [1]}, "guided_catalog": "plain"}, "without them"),
    ],
)
def test_a_filter_is_honoured_or_refused(llm, fields, saying):
    with refused("catalog_filter", saying):
        run(llm, **fields)


def test_a_search_finds_each_text_in_json_and_no_other(llm):
    outputs = run(llm, guided_json=ITEM, beam_width=32, n=32, max_tokens=30)
    assert sorted(output.text for output in outputs) == sorted(json.dumps(text, ensure_ascii=False) for text in AWKWARD)
    outputs = run(llm, guided_json=ITEM, catalog_filter={"ids": [0, 4]}, beam_width=8, n=8, max_tokens=30)
    assert sorted(json.loads(output.text) for output in outputs) == [AWKWARD[0], AWKWARD[4]]


@pytest.mark.parametrize(("least", "most"), [(0, 9), (2, 2)])
def test_an_array_of_distinct_items_has_each_arrangement_and_no_repeat(llm, least, most):
    llm.add_catalog("nested", texts := ["the", "the cat", ""])
    array = {"type": "array", "items": ITEM | {"x-catalog": "nested"}, "uniqueItems": True}
    outputs = run(llm, guided_json=array | {"minItems": least, "maxItems": most}, beam_width=128, n=128, max_tokens=40)
    expected = [list(each) for size in range(least, most + 1) for each in itertools.permutations(texts, size)]
    assert sorted(json.loads(output.text) for output in outputs) == sorted(expected)
    for output in run(llm, guided_json={"type": "array", "items": array, "maxItems": 2}, n=16, seed=0, temperature=9):
        jsonschema.validate(json.loads(output.text), {"items": {"uniqueItems": True, "items": {"enum": texts}}})


def test_a_union_has_all_its_branches(llm):
    schema = {"anyOf": [ITEM, ITEM | {"x-catalog": "plain"}, {"enum": ["caf", "teas", None]}]}
    outputs = run(llm, guided_json=schema, beam_width=128, n=128, max_tokens=30)
    assert {json.loads(output.text) for output in outputs} == {*AWKWARD, "cafe", "tea", "caf", "teas", None}


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("more", [{}, {"stop": "}", "include_stop_str_in_output": True}, {"bad_words": ["zebra"]}])
def test_catalogues_stand_anywhere_in_a_schema(llm, search, more):
    def schema(item):
        members = {"one": item, "some": {"type": "array", "items": item, "minItems": 2, "maxItems": 3}}
        return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}

    in_a_call = 'start: "call " arguments\n' + embedded("arguments", schema(ITEM), True, None, "tools")
    for field in ({"guided_json": schema(ITEM)}, {"guided_grammar": in_a_call}):
        for output in run(llm, max_tokens=150, **field, **search, **more):
            jsonschema.validate(json.loads(output.text.removeprefix("call ")), schema({"enum": AWKWARD}))


@pytest.mark.parametrize(
    ("schema", "saying"),
    [
        (ITEM | {"x-catalog": "films"}, "x-catalog 'films' is not a known"),
        (ITEM | {"x-catalog": 5}, "x-catalog must be a string"),
        (ITEM | {"maxLength": 3}, "only condition"),
        (ITEM | {"enum": ["5"]}, "only condition"),
        ({"type": "string", "not": ITEM}, "only condition"),
        ({"allOf": [ITEM, ITEM | {"x-catalog": "plain"}]}, "only condition"),
        ({"type": "array", "items": {"anyOf": [ITEM, {"type": "null"}]}, "uniqueItems": True}, "uniqueItems"),
    ],
)
def test_what_cannot_go_with_a_catalogue_is_refused(llm, schema, saying):
    with refused("guided_json", saying):
        run(llm, guided_json=schema)
