"""Requests to encoder-decoder models: their fields, forced tokens and defaults, and the controls that all share."""

import re
from pathlib import Path

import pytest
import torch

from logitry import SamplingParams
from tests.checkpoints import edit_config, load_oracle
from tests.encoder_decoder.tiny import EOS, oracle, oracle_outputs, random_source, saved, tiny_model
from tests.encoder_decoder.tokenizer_files import ENGLISH, save_tokenizer
from tests.engines import assert_same_beams, load
from tests.refusals import refused

SOURCE = random_source(25)
FIRST = 0
SUMMARY = {"num_beams": 4, "num_return_sequences": 4, "max_length": 14, "min_length": 6, "length_penalty": 2.0}
SUMMARY |= {"no_repeat_ngram_size": 3, "early_stopping": True, "forced_bos_token_id": FIRST, "forced_eos_token_id": EOS}
OPUS = {"num_beams": 3, "num_return_sequences": 3, "max_length": 12, "forced_eos_token_id": EOS}
OPUS |= {"bad_words_ids": [[1]], "renormalize_logits": True}


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    """With SentencePiece files, and a language tag that is forced."""
    folder = saved(
        tiny_model("m2m_100"), tmp_path_factory.mktemp("m2m"), forced_bos_token_id=150, forced_eos_token_id=EOS
    )
    save_tokenizer("M2M100", folder)
    with load(folder) as llm:
        yield llm


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("bart", SUMMARY),
        ("bart", SUMMARY | {"num_beams": 1, "num_return_sequences": 1, "repetition_penalty": 1.7}),
        ("marian", OPUS),
        ("t5", {"num_beams": 2, "max_length": 9, "encoder_no_repeat_ngram_size": 1, "repetition_penalty": 1.5}),
    ],
)
def test_the_defaults_give_what_transformers_gives(tmp_path, name, settings, backend):
    model = tiny_model(name)
    if name != "t5":
        model.final_logits_bias[0, [1, EOS]] += 2.5
    theirs = oracle(saved(model, tmp_path, **settings))
    with load(tmp_path, backend=backend) as llm:
        for opening in (), (7, 8):
            [result] = llm.generate(SOURCE, llm.default_params(decoder_prompt=opening))
            assert result.prompt_token_ids == SOURCE
            assert_same_beams(result.outputs, oracle_outputs(theirs, SOURCE, opening))


def test_an_older_model_keeps_its_defaults_in_config_json(tmp_path):
    with load(saved(tiny_model("bart"), tmp_path, **SUMMARY)) as llm:
        params = llm.default_params()
        [expected] = llm.generate(SOURCE, params)
    Path(tmp_path, "generation_config.json").unlink()
    edit_config(tmp_path, **SUMMARY, normalize_before=False, add_final_layer_norm=False, prefix=" ")
    with load(tmp_path) as llm:
        assert (llm.default_params(), llm.generate(SOURCE, params)) == (params, [expected])


def test_forced_tokens_are_in_the_output_and_a_forced_end_is_no_stop(translator):
    for fields in {"temperature": 0}, {"seed": 1, "logit_bias": {150: -100}}, {"beam_width": 2}:
        [output] = translator.generate(SOURCE, SamplingParams(max_tokens=5, min_tokens=5, **fields))[0].outputs
        assert (output.token_ids[0], output.token_ids[4:], output.finish_reason) == (150, [EOS], "length")


@pytest.mark.parametrize("search", [{"seed": 3, "n": 3}, {"beam_width": 3, "n": 3}])
@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"guided_choice": ["good", "very bad", "", "Hund"]}, "good|very bad||Hund"),
        ({"guided_choice": [""]}, ""),
        ({"guided_catalog": "places"}, "the river|Haus|the road"),
        ({"guided_regex": r"(yes|no), [0-9]{2}"}, r"(yes|no), [0-9]{2}"),
        ({"guided_regex": r"[a-e]{2}(, [a-e]){0,3}", "stop": ","}, r"[a-e]{2}"),
        ({"guided_grammar": 'root ::= " "? "the " ("fox" | "dog")'}, " ?the (fox|dog)"),
        ({"guided_json": {"enum": ["good", 12]}}, '"good"|12'),
    ],
)
def test_a_constraint_begins_after_the_forced_token_and_the_first_space(translator, search, constraint, pattern):
    translator.add_catalog("places", ["the river", "Haus", "the road"])
    for output in translator.generate(ENGLISH[0], SamplingParams(max_tokens=30, **search, **constraint))[0].outputs:
        assert output.token_ids[0] == 150 and output.finish_reason == "stop"
        assert re.fullmatch(pattern, output.text)


def test_what_the_tokens_cannot_spell_is_an_error(translator):
    with refused("guided_choice", "cannot spell"):
        translator.generate("the", SamplingParams(guided_choice=["good", "{}"]))
    for name, value in ("guided_regex", r"a\{b"), ("guided_json", {"properties": {"a": {}}, "type": "object"}):
        with refused(name, "cannot write '{'"):
            translator.generate("the", SamplingParams(**{name: value}))
    [output] = translator.generate("the", SamplingParams(guided_regex=r'[ab]\{"a'))[0].outputs
    assert output.text in ("a", "b") and output.finish_reason == "error" and "cannot write '{'" in output.stop_reason


@pytest.mark.parametrize("pattern", ["zw[öü]lf", "[öüß]{3}", "zwölf  [ab]"])
def test_letters_that_share_their_first_byte_need_no_token_for_it(translator, pattern):
    for output in translator.generate("the", SamplingParams(guided_regex=pattern, n=8, seed=0))[0].outputs:
        assert output.finish_reason == "stop" and re.fullmatch(pattern, output.text)


def test_the_first_space_is_text_only_after_a_decoder_prompt_with_text(translator):
    word = translator.tokenize("the")[1]
    for opening, text in (None, "the the"), ("__de__", "the the"), ("__de__ Der", " the the"):
        count = 3 + (opening is None)
        params = SamplingParams(max_tokens=count, allowed_token_ids=[word], decoder_prompt=opening)
        assert translator.generate("a", params)[0].outputs[0].text == text
        assert "".join(delta.text for delta in translator.stream("a", params)) == text
    for fields in {}, {"beam_width": 2}:
        params = SamplingParams(max_tokens=9, allowed_token_ids=[word], stop=" ", **fields)
        assert translator.generate("a", params)[0].outputs[0].text == "the"


def test_a_source_is_encoded_once_and_cached_whole(tmp_path):
    params, other = SamplingParams(beam_width=8, max_tokens=3), [*SOURCE[:-2], 5, EOS]
    with load(saved(tiny_model("t5"), tmp_path), kv_cache_tokens=3 * 25 + 3 * 25) as llm:
        results = llm.generate([SOURCE, SOURCE, other], params) + llm.generate(SOURCE, params)
        assert [result.num_cached_tokens for result in results] == [0, 25, 0, 25]
        assert results[0].outputs == results[1].outputs == results[3].outputs != results[2].outputs
        assert llm.stats()["prompt_tokens_computed_total"] == 2 * 25 + 4  # and each request's start token
        assert not llm.stats()["preemptions_total"]


def test_a_long_source_is_refused_by_place_or_truncated(translator):
    long = " ".join(ENGLISH * 9)
    for source in long, long * 50, translator.tokenize(long):
        with refused("prompt", "truncate_prompt_tokens=-1 keeps as much as fits (in the prompt at index 1)"):
            translator.generate(["a", source])
    for count, kept in (1, 1), (7, 7), (-1, 300):
        [result] = translator.generate(long, SamplingParams(max_tokens=299, truncate_prompt_tokens=count, stop="e"))
        assert result.prompt_token_ids == [*translator.tokenize(long)[: kept - 1], EOS]


def test_what_an_encoder_decoder_cannot_do_is_named(translator):
    for name, value in ("prompt_logprobs", 0), ("decoder_prompt", [300]), ("decoder_prompt", [5] * 299):
        with refused(name, name):
            translator.generate("a", SamplingParams(**{name: value}))
    with refused("max_tokens", "maximum context length of 300"):
        translator.generate("a", SamplingParams(max_tokens=300))


def test_the_fields_on_a_model_with_no_encoder(micro_model):
    prompt, theirs = [40, 41, 42, 41, 43, 40, 44, 41], load_oracle(micro_model)
    with load(micro_model, max_model_len=20) as llm:
        with refused("decoder_prompt", "encoder-decoder"):
            llm.generate(prompt, SamplingParams(decoder_prompt="a"))
        for count, kept in (3, 3), (-1, 15):
            [result] = llm.generate(prompt * 9, SamplingParams(max_tokens=5, truncate_prompt_tokens=count))
            assert result.prompt_token_ids == (prompt * 9)[-kept:]
        chat = [{"role": "user", "content": "word " * 500}]
        assert len(llm.chat(chat, SamplingParams(max_tokens=5, truncate_prompt_tokens=-1))[0].prompt_token_ids) == 15
        bias = {40: 20.0, 41: 20.0, 42: 20.0}
        params = SamplingParams(temperature=0, max_tokens=9, logit_bias=bias, encoder_no_repeat_ngram_size=2)
        settings = {"sequence_bias": {(token,): value for token, value in bias.items()}, "max_new_tokens": 9}
        expected = theirs.generate(torch.tensor([prompt]), encoder_no_repeat_ngram_size=2, **settings)
        assert llm.generate(prompt, params)[0].outputs[0].token_ids == expected[0, len(prompt) :].tolist()
