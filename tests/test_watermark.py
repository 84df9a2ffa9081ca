"""The watermark leaves the distribution alone, is found with its key only, and shows its key to nobody."""

import collections
import json
import math
import re

import numpy as np
import pytest

from logitry import InvalidRequest, SamplingParams
from logitry.batch.job_record import settings_of
from logitry.batch.questions import Question
from logitry.cli import main
from logitry.service.options import BatchOptions, ServeOptions
from tests.engines import load
from tests.server.serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, serving
from tests.test_words import scripted

KEY = "a-key-of-ours"
PROMPT = [100, 101]
LONG = {"max_tokens": 40, "ignore_eos": True, "seed": 0}


@pytest.fixture(scope="module", params=["native", "torch"])
def llm(request, micro_model, micro_llm):
    if request.param == "native":
        yield micro_llm
        return
    with load(micro_model, backend="torch") as llm:
        yield llm


def tokens(llm, **fields):
    return [output.token_ids for output in llm.generate(PROMPT, SamplingParams(**fields))[0].outputs]


@pytest.mark.parametrize(
    "search",
    [
        {"n": 3},
        {"n": 2, "best_of": 3, "top_k": 60, "top_p": 0.8, "temperature": 3},
        {"beam_width": 2, "n": 2, "beam_sampling": True},
    ],
    ids=str,
)
def test_it_is_found_with_its_key_alone(llm, search):
    marked = tokens(llm, watermark_key=KEY, **LONG, **search)
    assert len(set(map(tuple, marked))) == search["n"]
    for output, plain in zip(marked, tokens(llm, **LONG, **search), strict=True):
        assert llm.detect_watermark(output, KEY).p_value < 1e-12
        assert llm.detect_watermark(output[15:], KEY).p_value < 1e-6
        assert min(llm.detect_watermark(output, "another").p_value, llm.detect_watermark(plain, KEY).p_value) > 1e-3


def test_samples_that_begin_alike_part_ways(llm):
    opening = {"guided_regex": "and that is the [a-z]{20}", "n": 4, "seed": 0, "watermark_key": KEY}
    assert len({output.text for output in llm.generate(PROMPT, SamplingParams(**opening))[0].outputs}) == 4


def test_over_keys_the_distribution_is_the_same(llm):
    shares, count = {200: 0.55, 201: 0.25, 202: 0.12, 203: 0.08}, 400

    def scores(prompt, output, logits):
        logits[:] = -np.inf
        logits[list(shares) if len(output) == 3 else [300]] = np.log(list(shares.values())) if len(output) == 3 else 0
        return logits

    fields = {"max_tokens": 4, "top_p": 0.9, "logits_processors": [scores]}
    params = [SamplingParams(watermark_key=str(number), seed=number, **fields) for number in range(count)]
    found = collections.Counter(each.outputs[0].token_ids[3] for each in llm.generate([PROMPT] * count, params))
    assert set(found) == {200, 201, 202}
    expected = {token: count * shares[token] / 0.92 for token in found}
    assert sum((found[token] - times) ** 2 / times for token, times in expected.items()) < 9.2  # chi-squared, at 1%


@pytest.mark.parametrize("search", [{}, {"beam_width": 1, "beam_sampling": True}], ids=str)
def test_the_key_has_no_say_in_what_is_drawn_again(micro_llm, search):
    """Its marks favour the token that they chose the first time, which would weaken a bias against it."""
    table = {"": {" in": 1}, " in": {" to": 1}, " to": {" of": 1}}
    table[" of"] = {" the": 1, " a": 1e-6, " c": 1e-6, " d": 1e-6}
    fields = {"logits_processors": scripted(micro_llm, table), "phrase_bias": {"the": -14}, "seed": 0, **search}
    assert len({tuple(*tokens(micro_llm, watermark_key=key, **fields)) for key in (None, *"abcdefgh")}) == 1


@pytest.mark.parametrize("search", [{}, {"beam_width": 2, "beam_sampling": True}], ids=str)
def test_the_mark_goes_on_after_a_word_is_taken_back(llm, search):
    fields = {"watermark_key": KEY, "temperature": 1000, **LONG, **search}
    [first] = tokens(llm, **fields)
    [second] = tokens(llm, banned_words=re.findall(r"\b\w+\b", llm.detokenize(first[4:20]))[1:-1], **fields)
    assert second[:20] != first[:20] and llm.detect_watermark(second[20:], KEY).p_value < 1e-6


def test_a_repeated_context_is_drawn_as_without_it(llm):
    """Three tokens make 27 contexts, so a mark for each would soon close a loop."""
    fields = LONG | {"max_tokens": 120, "allowed_token_ids": [200, 201, 202], "temperature": 1000}
    [marked], [plain] = tokens(llm, watermark_key=KEY, **fields), tokens(llm, **fields)
    assert llm.detect_watermark(marked, KEY).tokens <= 27
    assert np.mean(np.equal(marked, plain)[80:]) > 0.8


def test_p_values_are_uniform_on_repetitive_text(micro_llm):
    texts = np.random.default_rng(0).integers(200, 204, (500, 120))
    found = np.sort([micro_llm.detect_watermark(text, str(number)).p_value for number, text in enumerate(texts)])
    assert np.abs(found - np.linspace(0, 1, 500)).max() < 1.63 / math.sqrt(500)  # Kolmogorov's test, at 1%
    assert micro_llm.detect_watermark("", KEY).p_value == 1


def test_the_rule_stays_as_released(micro_llm):
    found = micro_llm.detect_watermark(range(100, 120), KEY)
    assert (found.tokens, found.p_value) == (17, pytest.approx(0.5957296))


@pytest.mark.parametrize("fields", [{"temperature": 0}, {"top_k": 1}, {"beam_width": 2}], ids=str)
def test_it_is_refused_where_nothing_is_drawn(micro_llm, fields):
    with pytest.raises(InvalidRequest, match="watermark_key needs tokens to be drawn"):
        tokens(micro_llm, watermark_key=KEY, **fields)


def test_nothing_shows_the_key(micro_llm):
    params = SamplingParams(watermark_key=KEY)
    shown = [params, micro_llm._runtime.prepare([PROMPT], params), ServeOptions.checked({"watermark_key": KEY})]
    for slip in (
        lambda: SamplingParams(watermark_key=KEY.encode()),
        lambda: micro_llm.generate("a", watermark_key=KEY),
    ):
        with pytest.raises((InvalidRequest, TypeError), match="watermark_key") as caught:
            slip()
        shown.append(caught.value)
    jobs = [settings_of("m", BatchOptions(), Question.checked("{a}", {"watermark_key": key})) for key in (KEY, "b")]
    assert jobs[0] != jobs[1] and KEY not in repr([*shown, jobs])


def test_the_command_tests_files(micro_model, micro_llm, tmp_path, capsys):
    text = micro_llm.generate(PROMPT, SamplingParams(watermark_key=KEY, guided_regex="[a-z ]{200}", seed=0))[0]
    (path := tmp_path / "a.txt").write_text(text.outputs[0].text, "utf-8-sig")
    assert main(["detect", str(micro_model), "--watermark-key", KEY, str(path)]) == 0
    expected = micro_llm.detect_watermark(text.outputs[0].text, KEY)
    assert json.loads(capsys.readouterr().out) == {
        "file": str(path),
        "p_value": expected.p_value,
        "tokens": expected.tokens,
    }
    assert expected.p_value < 1e-3


@pytest.mark.slow
def test_a_server_marks_all_that_draws(micro_model, micro_llm):
    with serving(micro_model, "--watermark-key", KEY) as server:
        drawn = server.answer(temperature=1, return_token_ids=True, **LONG)["choices"][0]["token_ids"]
        assert micro_llm.detect_watermark(drawn, KEY).p_value < 1e-12
        replies = [
            server.post(route, temperature=heat)
            for route in (COMPLETIONS, CHAT, MESSAGES, RESPONSES)
            for heat in (0, 1)
        ]
        assert [reply.status_code for reply in replies] == [200] * 8
        replies += [server.http.get(f"{RESPONSES}/{replies[-1].json()['id']}"), server.http.get("/openapi.json")]
        replies.append(server.post(temperature=1, watermark_key=KEY))
        assert replies[-1].status_code == 400 and "this server has its own" in replies[-1].text
        assert KEY not in server.log() + "".join(reply.text for reply in replies)
