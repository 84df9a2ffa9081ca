"""Keys that the converter seldom writes, each with the meaning that llama.cpp gives it."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry import LLM, LogitryError, SamplingParams
from logitry.models import open_checkpoint
from logitry.models.gguf.sampling import generation_config
from logitry.text.tokenizers.gguf_tokenizer import gguf_tokenizer
from tests.checkpoints import save_tiny_model
from tests.gguf_files.test_loading import OPTIONS, answer
from tests.gguf_files.writing import write_gguf

YARN = {"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 128}
THEIR_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(
    ("keys", "rope"),
    [
        ({"scale_linear": 4.0}, {"rope_type": "linear", "factor": 4.0}),
        ({"scale_linear": 4.0, "scaling.factor": 2.0}, {"rope_type": "linear", "factor": 2.0}),
        ({"scaling.type": "linear", "scaling.factor": 0.0}, {"rope_type": "default"}),
        ({"scaling.type": "none", "scaling.factor": 4.0}, {"rope_type": "default"}),
        (YARN | {"scaling.attn_factor": 1.5}, THEIR_YARN | {"attention_factor": 1.5 * (1 + 0.1 * math.log(4))}),
        ({"scaling.attn_factor": 1.5}, THEIR_YARN | {"factor": 1.0, "attention_factor": 1.5}),
    ],
)
def test_a_rope_equals_that_of_the_config(tmp_path, path, keys, rope):
    folder = save_tiny_model(tmp_path / "checkpoint", vocab_size=500, rope_parameters=rope | {"rope_theta": 1e4})
    file = write_gguf(folder, path, {f"llama.rope.{key}": value for key, value in keys.items()})
    assert open_checkpoint(file).notes == () and answer(file) == answer(folder)


@pytest.mark.parametrize("rotates", [True, False])
def test_granite_may_have_no_rope(micro_model, path, rotates):
    keys = {"granite.rope.scaling.finetuned": rotates, "granite.logit_scale": 1.0, "granite.residual_scale": 0.0}
    attentions = open_checkpoint(write_gguf(micro_model, path, keys, architecture="granite")).model.decoder.attentions
    assert [op.rope is not None for op in attentions] == [rotates] * 2


@pytest.mark.parametrize("key", [{"prism.hadamard.version": 1}, {"tokenizer.ggml.metaspace.prepend_scheme": "first"}])
def test_a_key_that_is_not_implemented_is_refused(micro_model, path, key):
    with pytest.raises(LogitryError, match=r"prism\.hadamard|prepend_scheme"):
        LLM(write_gguf(micro_model, path, key), **OPTIONS)


def test_a_suppressed_token_never_comes(micro_model, path):
    with LLM(write_gguf(micro_model, path, {"tokenizer.ggml.suppress_tokens": [70, 9999]}), **OPTIONS) as llm:
        for search in ({"temperature": 0}, {"beam_width": 2}, {"seed": 0, "sequence_bias": [[[5, 6], 1]]}):
            [result] = llm.generate("Hi", SamplingParams(max_tokens=2, logit_bias={70: 100, 71: 50}, **search))
            assert result.outputs[0].token_ids == [71, 71]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"temp": 0.699999988, "top_k": -1}, {"temperature": 0.7, "top_k": 0, "do_sample": True}),
        ({"temp": 0.0, "top_p": 0.5}, {"top_p": 0.5, "do_sample": False}),
        ({"xtc_probability": 0.5}, {"xtc_probability": 0.5, "do_sample": True}),
        ({"xtc_probability": 0.5, "xtc_threshold": 1.0, "mirostat": 0, "mirostat_tau": 5.0, "top_n_sigma": -1.0}, {}),
        ({"penalty_repeat": 1.5, "penalty_last_n": -1}, {"repetition_penalty": 1.5}),
        ({"penalty_repeat": 1.5, "penalty_last_n": 0}, {}),
    ],
)
def test_sampling_keys_become_a_generation_config(keys, expected):
    assert generation_config({f"general.sampling.{key}": value for key, value in keys.items()}, 10) == expected


def test_a_sampling_key_that_cannot_be_honoured_is_named(micro_model, path, caplog):
    keys = {"mirostat": 2, "penalty_repeat": 1.1, "penalty_last_n": 64, "sequence": "temperature;top_k"}
    LLM(write_gguf(micro_model, path, {f"general.sampling.{key}": keys[key] for key in keys}), **OPTIONS).close()
    [warning] = caplog.messages
    assert [key for key in keys if f"general.sampling.{key}" not in warning] == ["penalty_repeat"]


def vocabulary(tokens, merges=(), kind="gpt2", **keys):
    keys |= {"model": kind, "pre": "gpt-2", "tokens": tokens, "merges": list(merges)}
    return gguf_tokenizer({f"tokenizer.ggml.{key}": value for key, value in keys.items()})


def test_a_special_token_with_the_ordinary_type_is_one_token():
    tokenizer, _ = vocabulary(["a", "<end_of_utterance>", "<|fim_prefix|>", "<|end|>", "<|call|>", "<|return|>"])
    assert tokenizer.encode("a<end_of_utterance><|fim_prefix|><|end|>").ids == [0, 1, 2, 3]


def test_an_id_beyond_the_vocabulary_gives_way_to_the_usual_one():
    assert vocabulary(["<unk>", "<s>", "</s>"], kind="llama", bos_token_id=9)[1]["bos_token"] == "<s>"


def merged(word, merges):
    """The earliest merge first, from the left."""
    parts = list(word)
    while found := [
        (merges.index(pair), at) for at in range(len(parts) - 1) if (pair := (*parts[at : at + 2],)) in merges
    ]:
        at = min(found)[1]
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


_TEXTS = st.text("ab", min_size=1, max_size=2)


@given(st.lists(st.tuples(_TEXTS, _TEXTS), max_size=8), st.data(), st.text("abc", max_size=12))
def test_merges_may_repeat_or_give_no_token(merges, data, word):
    kept = [left + right for left, right in merges if data.draw(st.booleans())]
    tokens = list(dict.fromkeys([*"abc", *kept]))
    expected = [each for part in merged(word, merges) for each in ([part] if part in tokens else part)]
    for kind in ("gpt2", "gemma4"):
        assert vocabulary(tokens, map(" ".join, merges), kind)[0].encode(word).tokens == expected


def test_a_file_with_a_stray_merge_loses_no_text(micro_model, path):
    text = "The naïve 猫 sat on the  mat.\n"
    with LLM(micro_model, **OPTIONS) as llm:
        expected = llm.tokenize(text)
    merges = [*open_checkpoint(write_gguf(micro_model, path)).metadata["tokenizer.ggml.merges"], "zz qq"]
    with LLM(write_gguf(micro_model, path, {"tokenizer.ggml.merges": merges}), **OPTIONS) as llm:
        assert llm.tokenize(text) == expected
