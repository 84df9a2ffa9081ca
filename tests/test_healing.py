"""Token healing: the tokens spell the prompt's end again, and all else sees only the text that follows."""

import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import LLM, SamplingParams
from tests.engines import load
from tests.strategies import CONSTRAINTS, ENDING, SEARCH, SHAPING, STEERING, merged

ENDS = st.sampled_from(["It is ", "It is t", "in th", "a\n", "an é", "so in"])


def healed(llm, prompt, **fields):
    return llm.generate(prompt, SamplingParams(token_healing=True, **{"max_tokens": 12} | fields))[0]


@settings(max_examples=40)
@given(prompt=ENDS, fields=merged(SEARCH, SHAPING, ENDING, st.just({}) | CONSTRAINTS, st.just({}) | STEERING))
def test_the_text_is_what_follows_the_prompt(micro_llm, prompt, fields):
    fields = {"seed": 0, "max_tokens": 30} | fields | {"skip_special_tokens": False}
    result, stream = healed(micro_llm, prompt, **fields), SamplingParams(token_healing=True, **fields)
    for output in (output for output in result.outputs if output.finish_reason != "error"):
        assert micro_llm.detokenize(result.prompt_token_ids + output.token_ids).startswith(
            prompt + output.text.rstrip("\ufffd")
        )
        assert not any(each in output.text for each in fields.get("banned_strings", ()))
        if output.finish_reason == "stop":
            assert "required_strings" not in fields or re.search("in|é", output.text)
            assert re.fullmatch(fields.get("guided_regex", "(?s).*"), output.text)
            assert output.text in fields.get("guided_choice", [output.text])
            assert (
                "guided_json" not in fields
                or jsonschema.validate(json.loads(output.text), fields["guided_json"]) is None
            )
    assert "".join(it.text for it in micro_llm.stream(prompt, stream) if not it.index) == result.outputs[0].text


@pytest.fixture(scope="module", params=["native", "torch"])
def llm(request, micro_model):
    with load(micro_model, backend=request.param) as llm:
        yield llm


def favouring(llm, text):
    [token] = llm.tokenize(text)
    return {"logit_bias": {token: 100}, "temperature": 0}


def test_a_token_may_reach_beyond_the_prompt(llm):
    result = healed(llm, "in th", max_tokens=1, **favouring(llm, " that"))
    assert (llm.detokenize(result.prompt_token_ids), result.outputs[0].text) == ("in", "at")


def test_several_tokens_may_spell_it_while_there_is_room(llm):
    def pieces(max_tokens):
        [output] = healed(llm, "in th", max_tokens=max_tokens, **favouring(llm, " ")).outputs
        return [llm.detokenize([token]) for token in output.token_ids]

    assert pieces(3)[0] == " " and "".join(pieces(3)).startswith(" th") and pieces(1)[0].startswith(" th")


def test_beams_differ_in_more_than_their_spelling(llm):
    texts = [output.text for output in healed(llm, "in th", beam_width=40, n=40, max_tokens=2).outputs]
    whole = [text for text in texts if "\ufffd" not in text]
    assert len(set(whole)) == len(whole) > 20


@pytest.mark.parametrize("constraint", [{"guided_choice": ["is", "at"]}, {"guided_regex": "is|at"}], ids=str)
def test_a_constraint_begins_inside_the_token(llm, constraint):
    [output] = healed(llm, "in th", **constraint, **favouring(llm, " that")).outputs
    assert (output.text, output.token_ids[:1], output.finish_reason) == ("at", llm.tokenize(" that"), "stop")
    assert output.item_index == (1 if "guided_choice" in constraint else None)
    assert healed(llm, "in th", **constraint, **favouring(llm, " the")).outputs[0].text in ("is", "at")


@pytest.mark.parametrize("search", [{}, {"beam_width": 2}], ids=str)
def test_the_prompt_neither_stops_an_output_nor_gives_it_a_required_string(llm, search):
    [output] = healed(llm, "in th", stop="h", max_tokens=1, **favouring(llm, " that"), **search).outputs
    assert (output.text, output.finish_reason) == ("at", "length")
    assert "th" in healed(llm, "in th", required_strings=["th"], temperature=0, **search).outputs[0].text


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        ("a", {}),
        ("a<|im_end|>", {}),
        ("a\n", {"banned_strings": ["\n"]}),
        ("a the", {"bad_words": ["the"]}),
        (" a the a the", {"no_repeat_ngram_size": 2}),
        ("a the", {"allowed_token_ids": [100]}),
        ("a the", {"max_tokens": 0}),
    ],
    ids=str,
)
def test_a_token_that_could_not_come_back_stays(micro_llm, prompt, fields):
    result = healed(micro_llm, prompt, temperature=0, **fields)
    assert result.prompt_token_ids == micro_llm.tokenize(prompt) and result.outputs[0].finish_reason != "error"


def test_thinking_goes_on_from_a_healed_prompt(marked_model):
    with LLM(marked_model, device="cpu", threads=1, kv_cache_tokens=512, chat_template="{{ 1 }}<think></think>") as llm:
        fields = {"thinking_token_budget": 2, "guided_choice": ["yes"], **favouring(llm, " that")}
        [output] = healed(llm, "<think> in th", **fields).outputs
    assert (output.reasoning.strip(), output.text) == ("at", "yes")


def test_a_negative_prompt_with_the_same_end_is_healed_too(micro_llm):
    guided = healed(micro_llm, "in th", negative_prompt="in th", guidance_scale=50, temperature=0)
    assert guided.outputs == healed(micro_llm, "in th", temperature=0).outputs
