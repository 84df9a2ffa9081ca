"""separate_reasoning and thinking_token_budget, in each family's convention."""

import functools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry import LLM, SamplingParams
from tests.checkpoints import EOS
from tests.conventions import MARKERS, real_template, recite
from tests.refusals import refused

ASK = [{"role": "user", "content": "Put your thoughts in <think> tags."}]
THINK, UNTHINK = MARKERS["<think>"], MARKERS["</think>"]
HARMONY = "<|channel|>analysis<|message|>Hm, é.<|end|><|start|>assistant<|channel|>final<|message|>yes"
TURNS = {  # each thinks "Hm, é." and answers "yes"
    "qwen3": "<think>Hm, é.</think>\n\nyes",
    "qwen3_5_think": "Hm, é.</think>\n\nyes",
    "glm4moe": "Hm, é.</think>\nyes",
    "nemotron_3_nano": "Hm, é.</think>\nyes",
    "deepseekv3_v5": "Hm, é.</think>yes",
    "olmo3_think": "Hm, é.</think>yes",
    "mistral_medium_3_5": "[THINK]Hm, é.[/THINK]yes",
    "gemma4": "<|channel>thought\nHm, é.<channel|>yes",
    "gptoss": HARMONY,
}
CONSTRAINTS = [{"guided_regex": "yes|no"}, {"guided_choice": ["no", "yes"]}]


@pytest.fixture(scope="module")
def load(marked_model, tiny_model):
    """`spelt` gives a model whose markers are several ordinary tokens each."""

    @functools.cache
    def loaded(template, spelt=False, backend="native"):
        options = {"backend": backend, "device": "cpu", "dtype": "float32", "threads": 1, "kv_cache_tokens": 8192}
        return LLM(tiny_model if spelt else marked_model, chat_template=real_template(template), **options)

    return loaded


def said(llm, text, thinks=True, **fields):
    """The output of a model that says `text`, which must add up from its deltas. None if it may not say that."""
    prompt = llm.render_chat(ASK, chat_template_kwargs={"enable_thinking": thinks})
    [request] = llm._runtime.prepare([prompt], SamplingParams(**{"separate_reasoning": True} | fields), stream=True)
    if not (updates := recite(request, llm.tokenize(text) if isinstance(text, str) else text)):
        return None
    [output], deltas = request.outputs, [delta for update in updates for delta in update.deltas]
    assert "".join(delta.text for delta in deltas) == output.text
    assert "".join(delta.reasoning for delta in deltas) == (output.reasoning or "")
    return output


@pytest.mark.parametrize("template", TURNS)
def test_each_convention_is_split(load, template):
    output = said(load(template), TURNS[template], stop=["Hm", "é"])
    assert (output.reasoning, output.text, output.stop_reason) == ("Hm, é.", "yes", None)
    output = said(load(template), TURNS[template], stop="s")
    assert (output.reasoning, output.text, output.stop_reason) == ("Hm, é.", "ye", "s")
    assert said(load(template), TURNS[template], separate_reasoning=False).reasoning is None


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize(("template", "spelt"), [(name, False) for name in TURNS] + [("qwen3", True)])
def test_a_constraint_holds_the_answer_alone(load, template, spelt, constraint):
    llm, turn = load(template, spelt), TURNS[template].lstrip().replace("\n\n", "\n").replace(".", "." + " " * spelt)
    output = said(llm, turn, **constraint)
    assert (output.text, output.item_index) == ("yes", 1 if "guided_choice" in constraint else None)
    assert said(llm, turn.replace("yes", "maybe"), **constraint) is None
    assert said(llm, turn.partition("é")[0], **constraint) is None


@pytest.mark.parametrize("spelt", [False, True])
def test_a_model_need_not_think(load, spelt):
    llm = load("qwen3", spelt)
    for text in ("yes", "<b>", "<", "\nyes", "a <think> b"):
        for fields in ({}, {"guided_regex": "(?s).*"}):
            output = said(llm, text, **fields)
            assert (output.reasoning, output.text) == (None, text)
    assert said(llm, TURNS["qwen3"], thinks=False, guided_regex="yes") is None  # the template has closed it


def test_no_token_may_close_the_thinking_and_begin_a_constrained_answer(load):
    llm = load("olmo3_think", True)
    tokens = [*llm.tokenize("Hm</think"), *llm.tokenize("><"), *llm.tokenize("yes")]
    assert len(llm.tokenize("><")) == 1 and said(llm, tokens).text == "<yes"
    assert said(llm, tokens, guided_regex="yes") is None


@given(st.lists(st.sampled_from(["<", "/", "</", "think", ">", "><", "<think>", "</think>", "a", "é"])))
def test_markers_are_found_however_they_are_spelt(load, parts):
    llm, text = load("qwen3", True), "".join(parts)
    output = said(llm, [token for part in parts for token in llm.tokenize(part)])
    thought, _, answer = text[7:].partition("</think>") if text.startswith("<think>") else ("", "", text)
    assert (output.reasoning or "", output.text) == (thought, answer)


SEARCHES = [{"temperature": 0}, {"n": 2, "best_of": 4, "seed": 1}, {"beam_width": 4, "n": 2}]


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("search", SEARCHES, ids=["greedy", "best_of", "beams"])
def test_the_budget_closes_the_thinking_and_then_the_answer_is_steered(load, backend, search):
    llm = load("qwen3_5_think", backend=backend)

    def outputs(**fields):
        bias = {UNTHINK: -100, EOS: -100} | fields.pop("logit_bias", {})
        params = SamplingParams(thinking_token_budget=5, max_tokens=40, logit_bias=bias, **search, **fields)
        found = llm.chat(ASK, params)[0].outputs
        deltas = [delta for delta in llm.stream(llm.render_chat(ASK), params) if delta.index == 0]
        assert "".join(delta.reasoning for delta in deltas) == found[0].reasoning
        assert "".join(delta.text for delta in deltas) == found[0].text
        assert len(found) == search.get("n", 1) and all(output.token_ids.index(UNTHINK) == 5 for output in found)
        return found

    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"], "additionalProperties": False}
    assert all(json.loads(output.text)["a"] in (1, 2) for output in outputs(guided_json=schema))
    items = ["one", "two", "three"]
    assert all(output.text == items[output.item_index] for output in outputs(guided_choice=items))
    assert all(len(output.token_ids) == 40 for output in outputs())
    best = outputs(logit_bias={llm.tokenize(" the")[0]: 100}, stop="e t")[0]
    assert (best.reasoning, best.text, best.stop_reason) == (" the" * 4 + "\n", " th", "e t")
    # The line break takes the place of the likeliest token, and must not hand that place to the end of the output.
    assert outputs(logit_bias={llm.tokenize(" the")[0]: 100, EOS: 50})[0].text.startswith(" the")


@pytest.mark.parametrize(("template", "spelt"), [("gptoss", False), ("olmo3_think", True)])
def test_a_closing_of_several_tokens_is_forced_whole(load, template, spelt):
    llm = load(template, spelt)
    prompt = llm.render_chat(ASK) + ([] if spelt else llm.tokenize("<|channel|>analysis<|message|>"))
    params = SamplingParams(
        thinking_token_budget=2, guided_regex="yes", temperature=0, max_tokens=60, skip_special_tokens=False
    )
    [output] = llm.generate(prompt, params)[0].outputs
    assert output.text == "yes" and output.reasoning == llm.detokenize(output.token_ids[:2])
    assert re.match(r"</think>|<\|end\|><\|start\|>assistant", llm.detokenize(output.token_ids[2:]))


@pytest.mark.parametrize("search", SEARCHES, ids=["greedy", "best_of", "beams"])
def test_separating_and_a_budget_that_is_not_reached_change_no_token(load, search):
    def tokens(**fields):
        params = SamplingParams(max_tokens=12, logit_bias={UNTHINK: 4}, **search, **fields)
        return [(output.token_ids, output.score) for output in load("qwen3_5_think").chat(ASK, params)[0].outputs]

    assert tokens() == tokens(separate_reasoning=True) == tokens(thinking_token_budget=99)


def test_a_model_with_no_convention(micro_llm):
    assert micro_llm.chat(ASK, SamplingParams(separate_reasoning=True, max_tokens=3))[0].outputs[0].reasoning is None
    with refused("thinking_token_budget"):
        micro_llm.chat(ASK, SamplingParams(thinking_token_budget=3))


def test_the_effort_goes_to_the_template(load):
    def prompt(template, effort):
        return load(template).detokenize(load(template).render_chat(ASK, reasoning_effort=effort))

    assert "Reasoning: low" in prompt("gptoss", "low")
    assert prompt("qwen3", "none").endswith("</think>\n\n") and prompt("qwen3", "high").endswith("assistant\n")
    with refused("reasoning_effort", "thinking_token_budget"):
        prompt("olmo3_think", "low")


@pytest.mark.parametrize("search", [{"temperature": 0}, {"beam_width": 2}])
def test_a_stop_string_may_name_a_special_token(micro_llm, search):
    def ending(**fields):
        params = SamplingParams(max_tokens=6, logit_bias={1: 100}, length_penalty=2, **search, **fields)
        output = micro_llm.generate("a", params)[0].outputs[0]
        return len(output.token_ids), output.text, output.stop_reason

    assert ending(stop="<|im_start|>") == (1, "", "<|im_start|>")
    assert ending(stop="<|im_start|>", min_tokens=2) == (3, "", "<|im_start|>")


def test_a_special_token_in_a_longer_stop_string_stays_out_of_the_text(load):
    output = said(load("qwen3"), "a\n<|im_start|>b\n<|im_start|>user c", stop="\n<|im_start|>user")
    assert (output.text, output.stop_reason) == ("a\nb", "\n<|im_start|>user")
