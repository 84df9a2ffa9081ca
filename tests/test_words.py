"""banned_words, required_words and phrase_bias, through the library."""

import json
import math
import re
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from logitry import LLM, SamplingParams
from logitry.backends.capacity import SlidingCapacity
from tests.checkpoints import EOS, load_oracle, oracle_total, save_tiny_model
from tests.conventions import real_template
from tests.engine.speculation.liar import lying_llm
from tests.engines import PLAIN_LOOP, load
from tests.models.tiny import FULL, SLIDING, save_case
from tests.refusals import refused
from tests.strategies import EVERYTHING, PROMPTS
from tests.test_steering import PROMPT, SEARCHES, any_search, outputs, spelling
from tests.tiers import slow

NARROW = {"one beam": {"beam_width": 1}, "lone groups": {"beam_width": 2, "num_beam_groups": 2, "diversity_penalty": 1}}
EVERY_SEARCH = [*SEARCHES.values(), *NARROW.values()]
WORDS = st.text("aAté", min_size=1, max_size=2)
PHRASES = st.lists(WORDS, min_size=1, max_size=2).map(" ".join)
ENDINGS = st.sampled_from([{}, {"stop": ["ta", "t,"]}, {"guided_regex": "[aAt ,]{6,}"}, {"logit_bias": {EOS: 1}}])


@pytest.fixture(scope="module", params=["native", slow("torch")])
def llm(request, micro_model):
    with load(micro_model, backend=request.param) as llm:
        yield llm


def count(phrase, text):
    return len(re.findall(r"\b" + phrase.replace(" ", r"\s+") + r"\b", text, re.IGNORECASE))


def short_words(llm):
    """With these tokens, a random model writes the same few words in many spellings."""
    return [EOS, *spelling(llm, "aAté ,")]


def scripted(llm, table):
    """A processor under which the model goes by this table of chances, from the last token to the next, and ends."""
    ids = {text: llm.tokenize(text) for row in table.values() for text in row}
    assert all(len(tokens) == 1 for tokens in ids.values()), ids

    def processor(prompt, output, logits):
        row = table.get(llm.detokenize(output[-1:]) if output else "")
        logits[:] = -np.inf
        for token, chance in [(ids[text][0], chance) for text, chance in row.items()] if row else [(EOS, 1)]:
            logits[token] = math.log(chance)
        return logits

    return [processor]


@settings(max_examples=20)
@given(st.lists(PHRASES, min_size=1, max_size=4), st.sampled_from(EVERY_SEARCH), ENDINGS)
def test_a_banned_word_never_appears_and_a_stream_takes_nothing_back(llm, banned, search, ending):
    fields = {"allowed_token_ids": short_words(llm), "max_tokens": 14, "logprobs": 0, **search, **ending}
    found = outputs(llm, banned_words=banned, **fields)
    assert not any(count(word, each.text) or each.finish_reason == "error" for word in banned for each in found)
    deltas = list(llm.stream(PROMPT, SamplingParams(banned_words=banned, **fields)))
    for each in found:
        own = [delta for delta in deltas if delta.index == each.index]
        assert "".join(delta.text for delta in own) == each.text
        assert [token for delta in own for token in delta.token_ids] == each.token_ids


@settings(max_examples=30)
@given(PROMPTS, EVERYTHING)
def test_the_words_hold_among_all_other_controls(micro_llm, prompt, fields):
    """A first run says which words there are to ban."""
    fields = {"max_tokens": 16, "phrase_bias": {"to be": 3}} | fields | {"required_words": ["be"]}
    fields |= {"required_words": None} if "guided_choice" in fields else {}
    said = re.findall(r"\b[a-z]+\b", " ".join(each.text for each in outputs(micro_llm, prompt, **fields)))
    fields["banned_words"] = banned = [word for word in said if word != "be"][:4]
    found, deltas = outputs(micro_llm, prompt, **fields), list(micro_llm.stream(prompt, SamplingParams(**fields)))
    for each in found:
        assert "fault" not in str(each.stop_reason) and not any(count(word, each.text) for word in banned)
        assert count("be", each.text) or each.finish_reason != "stop" or "guided_choice" in fields
        assert "".join(delta.text for delta in deltas if delta.index == each.index) == each.text


@pytest.mark.parametrize("search", [{"temperature": 0}, {"beam_width": 2}], ids=str)
def test_the_thinking_is_free_and_does_not_count(marked_model, search):
    with LLM(marked_model, chat_template=real_template("qwen3"), device="cpu", threads=1, kv_cache_tokens=512) as llm:
        turn = llm.tokenize("<think>The big cat</think>cat.")

        def recite(prompt, output, logits):
            return np.where(np.arange(len(logits)) == [*turn, EOS][min(len(output), len(turn))], 0, logits - 30)

        fields = {"banned_words": ["cat"], "required_words": ["big"], "logits_processors": [recite], "max_tokens": 20}
        [output] = llm.chat([{"role": "user", "content": "Hi"}], SamplingParams(**fields, **search))[0].outputs
    assert output.reasoning == "The big cat" and count("big", output.text) and not count("cat", output.text)


@pytest.mark.parametrize("search", [{"temperature": 0}, {"beam_width": 2}], ids=str)
def test_an_escape_in_a_call_hides_no_banned_word(micro_llm, search):
    bias = {micro_llm.tokenize("c")[0]: 20}
    fields = {"guided_regex": r'f\(a="\\n(cat|dog)"\)', "logit_bias": bias, "max_tokens": 20, **search}
    assert outputs(micro_llm, banned_words=["dog"], **fields)[0].text == r'f(a="\ncat")'
    assert outputs(micro_llm, banned_words=["cat"], **fields)[0].text == r'f(a="\ndog")'


def test_a_sample_without_the_word_is_unchanged(llm):
    fields = {"allowed_token_ids": short_words(llm), "max_tokens": 12, "n": 30, "seed": 0}
    pairs = list(zip(outputs(llm, **fields), outputs(llm, banned_words=["at"], **fields), strict=True))
    assert all((plain == banned) == (not count("at", plain.text)) for plain, banned in pairs)
    assert any(plain == banned and "at" in plain.text for plain, banned in pairs)
    assert any(plain != banned for plain, banned in pairs)


@pytest.mark.parametrize("search", [{"temperature": 0}, {"beam_width": 1}, {"beam_width": 2}], ids=str)
@pytest.mark.parametrize("control", [{"banned_words": ["cat"]}, {"phrase_bias": {"cat": -100}}], ids=str)
def test_a_word_is_replaced_and_not_misspelt(micro_llm, search, control):
    table = {"": {" a": 0.5, " the": 0.4}, " a": {" c": 0.99, " d": 1e-4}, " the": {" c": 0.99, " d": 1e-4}}
    table |= {" c": {"at": 1}, "at": {".": 0.99, "s": 0.001}}
    [output] = outputs(micro_llm, logits_processors=scripted(micro_llm, table), **search, **control)
    assert output.text == " a d"
    table["at"] = {".": 0.001, "s": 0.99}
    [output] = outputs(micro_llm, logits_processors=scripted(micro_llm, table), **search, **control)
    assert output.text == " a cats"


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        ({"banned_words": ["a c"]}, {" the c": 0.15, " the d": 0.15, " in": 0.2, " to": 0.2}),
        ({"phrase_bias": {"a c": -1}}, {" a c": 0.3 / math.e, " the c": 0.15, " the d": 0.15, " in": 0.2, " to": 0.2}),
    ],
    ids=["banned", "disfavoured"],
)
def test_what_is_drawn_again_is_drawn_fairly(micro_llm, control, expected):
    table = {"": {" the": 0.3, " a": 0.3, " in": 0.2, " to": 0.2}, " a": {" c": 1}, " the": {" c": 0.5, " d": 0.5}}
    found = outputs(micro_llm, logits_processors=scripted(micro_llm, table), n=800, seed=0, **control)
    drawn, shares = Counter(each.text for each in found), np.array(list(expected.values()))
    assert chisquare([drawn[text] for text in expected], 800 * shares / shares.sum()).pvalue > 1e-3


def test_a_stochastic_beam_is_drawn_again_fairly(micro_llm):
    fields = {"logits_processors": scripted(micro_llm, {"": {" the": 1 / 3, " a": 1 / 3, " in": 1 / 3}})}
    fields |= {"beam_width": 1, "beam_sampling": True, "max_tokens": 1}
    plain, banned = (
        [outputs(micro_llm, seed=seed, banned_words=words, **fields)[0].text for seed in range(45)]
        for words in ([], ["a"])
    )
    redrawn = Counter(after for before, after in zip(plain, banned, strict=True) if before == " a")
    assert redrawn.keys() == {" the", " in"}


def test_a_bias_changes_how_often_the_phrase_comes_and_not_its_first_word(micro_llm):
    table = {"": {" the": 0.3, " a": 0.7}, " the": {" c": 0.02, " d": 0.98}}
    fields = {"logits_processors": scripted(micro_llm, table), "phrase_bias": {"the c": 2}}
    drawn = Counter(each.text for each in outputs(micro_llm, n=800, seed=0, **fields))
    assert drawn[" the c"] > 800 * 0.3 * 0.02 * math.e**2
    assert drawn[" the d"] / drawn[" a"] == pytest.approx(0.3 * 0.98 / 0.7, rel=0.25)


@pytest.mark.parametrize("search", EVERY_SEARCH, ids=str)
def test_a_favoured_phrase_comes_whole_and_once(llm, search):
    [best, *_] = outputs(llm, phrase_bias={"red fox": 100}, max_tokens=14, **search)
    assert count("red fox", best.text) == best.text.lower().count("red") == 1


@pytest.mark.parametrize("search", [{"temperature": 0}, {"beam_width": 1}, {"beam_width": 3}], ids=str)
def test_a_phrase_that_cannot_be_finished_leaves_no_trace(micro_llm, search):
    table = {"": {" a": 0.9, " the": 0.1}, " a": {" d": 0.9, " the": 0.1}, " the": {" f": 1}}
    fields = {"logits_processors": scripted(micro_llm, table), "length_penalty": 0, **search}
    assert outputs(micro_llm, phrase_bias={"the c": 8}, **fields)[0].text == " a d"


@pytest.mark.parametrize("bias", [-3.0, 3.0])
def test_only_a_whole_phrase_changes_a_score(llm, bias):
    times = {"fox": 1, " Fox.": 1, " fog": 0, " foxes": 0, " firefox": 0, " a fox fox": 1 if bias > 0 else 2}

    def scores(**fields):
        found = outputs(llm, guided_choice=list(times), beam_width=6, n=6, length_penalty=0, **fields)
        return np.array([score for _, score in sorted((each.item_index, each.score) for each in found)])

    expected = bias * np.array(list(times.values()))
    assert scores(phrase_bias={"fox": bias}) - scores() == pytest.approx(expected, abs=1e-4)


@any_search
@pytest.mark.parametrize(
    "more", [{}, {"logit_bias": {EOS: 30}}, {"stop": ["t", " "]}, {"guided_regex": "[a-zA-Z ,]+"}], ids=str
)
def test_required_words_are_whole(micro_llm, search, more):
    fields = {"allowed_token_ids": short_words(micro_llm), "required_strings": ["tt"], "max_tokens": 16}
    found = outputs(micro_llm, required_words=["at", ["tat a", "ta"]], **fields, **search, **more)
    assert all(count("at", each.text) and count("(tat a|ta)", each.text) and "tt" in each.text for each in found)


def test_a_required_word_counts_in_any_case_and_may_begin_a_longer_one_first(micro_llm):
    def text(*pieces):
        table = {before: {piece: 1} for before, piece in zip(("", *pieces), pieces, strict=False)}
        script = scripted(micro_llm, table)[0]
        fields = {"logits_processors": [lambda *given: script(*given).clip(-30)], "temperature": 0, "max_tokens": 12}
        return outputs(micro_llm, required_words=["at"], **fields)[0].text

    assert text("A", "T") == "AT" and text(" c", "at") == " cat at" and text(" at", "e").startswith(" ate at")


@pytest.mark.parametrize("search", EVERY_SEARCH, ids=str)
def test_a_constraint_that_leads_into_a_banned_word_is_left_in_time(micro_llm, search):
    for choices in ["a cat", "the dog"], ["cat", "cats"]:
        fields = {"logit_bias": {micro_llm.tokenize("a")[0]: 20}, "banned_words": ["cat"], **search}
        assert {each.text for each in outputs(micro_llm, guided_choice=choices, **fields)} == {choices[1]}
        schema = {"enum": choices}
        assert json.loads(outputs(micro_llm, guided_json=schema, max_tokens=40, **fields)[0].text) == choices[1]
    [output, *_] = outputs(micro_llm, guided_choice=["a cat"], banned_words=["cat"], **search)
    assert output.finish_reason == "error" and "banned_words" in output.stop_reason and not count("cat", output.text)


def test_required_words_narrow_the_choices(micro_llm):
    found = outputs(micro_llm, required_words=["rain"], guided_choice=["train", "Rain!", "rainy"], beam_width=3, n=3)
    assert [each.text for each in found] == ["Rain!"]


@pytest.mark.parametrize(
    ("fields", "other"),
    [
        ({"banned_words": "cat"}, ""),
        ({"banned_words": [" "]}, "no word"),
        ({"required_words": ["a Cat"], "banned_words": ["cat"]}, "banned_words"),
        ({"required_words": ["cat"], "banned_strings": ["at"]}, "banned_strings"),
        ({"required_words": ["a"] * 16, "required_strings": ["b"] * 16}, "required_strings"),
        ({"required_words": ["quick brown fox"], "max_tokens": 3}, "max_tokens"),
        ({"required_words": ["rain"], "guided_choice": ["train"]}, "guided_choice"),
        ({"phrase_bias": {"US": 1, "us": -1}}, "case"),
    ],
    ids=str,
)
def test_what_cannot_hold_is_refused_by_name(micro_llm, fields, other):
    with refused(next(iter(fields)), other):
        outputs(micro_llm, **fields)


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["sliding", "recurrent"])
def test_every_cache_goes_back(cache, tmp_path):
    if cache == "sliding":
        layers = {"sliding_window": 4, "layer_types": [SLIDING, FULL], "num_hidden_layers": 2}
        model = save_tiny_model(tmp_path, "gemma3_text", vocab_size=500, **layers)
    else:
        model = save_case("qwen3_5", tmp_path)
    with load(model, **PLAIN_LOOP) as plain:
        words = {"banned_words": ["a", "t at", "ta"], "required_words": ["at"], "phrase_bias": {"at a": 2, "t": -1}}
        fields = {"allowed_token_ids": plain.tokenize("a") + plain.tokenize(" t") + plain.tokenize(" at,A ")}
        fields |= {"max_tokens": 20, "logprobs": 0, "frequency_penalty": 1, "seed": 0, **words}
        guided = [{"guidance_scale": 1.5}, {"guidance_scale": 1.5, "beam_width": 2}]
        params = [SamplingParams(**fields | search) for search in (*EVERY_SEARCH, *guided)]
        alone = [plain.generate(PROMPT * 7, each)[0].outputs for each in params]
        assert plain.stats()["steps_total"] > 1.5 * 20 * len(params)
    [sample], oracle = alone[0], load_oracle(model)
    assert sample.cumulative_logprob == pytest.approx(oracle_total(oracle, PROMPT * 7, sample.token_ids), abs=2e-3)
    with patch("logitry.backends.capacity.SlidingCapacity", lambda *_: SlidingCapacity(4, 190, 13)):
        tight = load(model, lying_llm, kv_cache_tokens=130, max_num_batched_tokens=13, num_scheduler_steps=5)
    with tight:
        assert [result.outputs for result in tight.generate([PROMPT * 7] * len(params), params)] == alone
        stats = tight.stats()
    assert stats["tokens_proposed_total"] and stats["kv_tokens_used"] == stats["state_bytes_used"] == 0
    assert stats["preemptions_total"] or cache == "recurrent"  # whose rows give up their room at each return


@pytest.mark.slow
def test_words_go_back_under_guidance_healing_a_watermark_and_speculation(micro_model):
    with load(micro_model, **PLAIN_LOOP) as plain:
        fields = {
            "allowed_token_ids": short_words(plain),
            "max_tokens": 20,
            "logprobs": 1,
            "seed": 0,
            "token_healing": True,
        }
        fields |= {"banned_words": ["a", "t at", "ta"], "required_words": ["at"], "phrase_bias": {"at at": 2, "t": -1}}
        fields |= {"guidance_scale": 1.5, "negative_prompt": "so a"}
        marked = {"watermark_key": "key"}
        searches = [
            {"temperature": 0},
            {"beam_width": 2},
            marked | {"n": 2},
            marked | {"beam_width": 2, "beam_sampling": True},
        ]
        endings = [{}, {"stop": ["t,", "A "]}, {"guided_regex": "[aAt ,]{6,}"}]
        params = [SamplingParams(**fields | search | ending) for search in searches for ending in endings]
        alone = [plain.generate("It is a", each)[0].outputs for each in params]
        assert plain.stats()["steps_total"] > 20 * len(params)
    for output in (output for found in alone for output in found):
        assert output.finish_reason != "error" and count("at", output.text) and not count("(a|t at|ta)", output.text)
    with load(micro_model, lying_llm, kv_cache_tokens=200, max_num_batched_tokens=13, num_scheduler_steps=5) as tight:
        assert [result.outputs for result in tight.generate(["It is a"] * len(params), params)] == alone
        assert tight.stats()["tokens_proposed_total"] and not tight.stats()["kv_tokens_used"]
        for each, [first, *_] in zip(params, alone, strict=True):
            assert "".join(delta.text for delta in tight.stream("It is a", each) if not delta.index) == first.text


@pytest.mark.slow
def test_a_real_model_keeps_words_out_and_does_not_flood(smollm):
    with LLM(smollm, dtype="float32", kv_cache_tokens=4096) as llm:  # in 16 bits, the draws differ between processors
        prompt = "The catnip is by the catwalk.\n" * 3
        for control in {"banned_words": ["cat"]}, {"phrase_bias": {"cat": -100}}:
            assert outputs(llm, prompt, temperature=0, max_tokens=8, **control)[0].text.startswith(prompt[:28])
        seen = outputs(llm, "At the zoo we saw a", phrase_bias={"wombat": 12}, n=10, seed=0, max_tokens=8)
        assert sum("wombat" in each.text for each in seen) >= 7  # and not "Wombat"
        asked = [{"role": "user", "content": "Write a short poem about the sea."}]
        [result] = llm.chat(asked, SamplingParams(phrase_bias={"blue whale": 8}, n=6, seed=0, max_tokens=24))
    poems = [each.text for each in result.outputs]
    assert sum(count("blue whale", poem) == 1 for poem in poems) >= 3
    assert max(count("blue", poem) for poem in poems) < 3, poems
