"""Configs as checkpoints really spell them, against what transformers makes of the same files."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from logitry import LLM, LogitryError
from logitry.models import open_checkpoint, parts
from logitry.models.config import Config
from tests.checkpoints import edit_config, load_oracle, oracle_total, save_tiny_model
from tests.engines import load, token_scores
from tests.models.tiny import FULL, SLIDING, TINY, save_case
from tests.refusals import refused
from tests.tiers import slow_but

TOKENS = np.random.default_rng(0).integers(0, 333, 60).tolist()


def assert_equals_transformers(folder, tokens=TOKENS, **options):
    with load(folder, kv_cache_tokens=256, **options) as llm:
        total = sum(token_scores(llm, tokens))
    assert total == pytest.approx(oracle_total(load_oracle(folder), tokens[:1], tokens[1:]), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "removed", "changes"),
    [
        ("ministral", [], {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}),
        ("llama, biases, untied head", [], {"tie_word_embeddings": True}),
        ("llama, biases, untied head", ["rope_parameters"], {"rope_scaling": {"type": "linear", "factor": 3}}),
        ("gemma2", ["layer_types", "rope_parameters"], {"hidden_act": "gelu", "cache_implementation": "hybrid"}),
        (
            "gemma3",
            ["layer_types", "rope_parameters"],
            {
                "sliding_window_pattern": 2,
                "rope_local_base_freq": 50,
                "rope_scaling": {"rope_type": "linear", "factor": 8},
            },
        ),
        ("gemma4, experts", ["per_layer_config"], {"global_head_dim": 72, "num_global_key_value_heads": 1}),
        ("qwen3_moe", ["num_local_experts"], {"num_experts": 70, "norm_topk_prob": True}),
        ("gpt_oss", ["rope_parameters", "layer_types"], {"experts_per_token": 2, "initial_context_length": 4096}),
    ],
)
def test_other_spellings(tmp_path, name, removed, changes):
    edit_config(save_case(name, tmp_path), *removed, **changes)
    assert_equals_transformers(tmp_path)


@pytest.mark.parametrize("kept", [["lm_head"], ["lm_head", "model.embed_tokens"]])
def test_a_tied_head_is_held_once_under_either_name(tmp_path, kept):
    path = Path(save_tiny_model(tmp_path, vocab_size=500), "model.safetensors")
    tensors = load_file(path)
    table = tensors.pop("model.embed_tokens.weight")
    save_file(tensors | {f"{name}.weight": table for name in kept}, path, metadata={"format": "pt"})
    assert open_checkpoint(tmp_path).fetch_weights()[0].is_tied
    assert_equals_transformers(tmp_path)


@pytest.mark.parametrize("kind", ["longrope", "su"])
def test_longrope_takes_its_factors_from_max_model_len(tmp_path, kind, caplog):
    save_tiny_model(tmp_path, "phi3", vocab_size=500, original_max_position_embeddings=40)
    factors = {"short_factor": [1, 1.1, 1.5, 2], "long_factor": [1.2, 3, 9, 20]}
    edit_config(tmp_path, "rope_parameters", rope_scaling={"type": kind, **factors})
    assert_equals_transformers(tmp_path, TOKENS[:40])
    assert "For up to 512, set max_model_len" in caplog.text
    assert_equals_transformers(tmp_path, max_model_len=100)
    with refused("prompt", "maximum context length is 40"):
        assert_equals_transformers(tmp_path)


def test_dynamic_scaling_runs_within_the_original_context(tmp_path, caplog):
    save_tiny_model(tmp_path, vocab_size=500, rope_parameters={"rope_type": "dynamic", "factor": 4.0})
    assert_equals_transformers(tmp_path)
    assert "original context of 512 tokens" in caplog.text
    with refused("max_model_len"):
        LLM(tmp_path, max_model_len=513)


@settings(max_examples=60)
@given(
    head_dim=st.sampled_from([8, 64, 96, 256]),
    given=st.fixed_dictionaries(
        {
            "rope_theta": st.floats(100, 1e7),
            "factor": st.floats(1, 64),
            "original_max_position_embeddings": st.integers(16, 40_000),
        },
        optional={
            "beta_fast": st.floats(8, 64),
            "beta_slow": st.floats(0.5, 4),
            "mscale": st.floats(0.5, 2),
            "mscale_all_dim": st.floats(0.5, 2),
            "attention_factor": st.floats(0.5, 2),
            "truncate": st.booleans(),
        },
    ),
)
def test_yarn_equals_transformers(head_dim, given):
    values = {"head_dim": head_dim, "hidden_size": 64, "num_attention_heads": 1, "max_position_embeddings": 4096}
    values["rope_parameters"] = {"rope_type": "yarn", **given}
    ours = parts.rope(Config(values))
    frequencies, magnitude = ROPE_INIT_FUNCTIONS["yarn"](LlamaConfig(**values))
    np.testing.assert_allclose(ours.frequencies, frequencies, rtol=2e-5)
    assert ours.magnitude == pytest.approx(magnitude)


@pytest.mark.parametrize(
    "name", slow_but(["gpt_oss", "qwen3_next"], [name for name in TINY if "wrapper" not in TINY[name][1]])
)
def test_a_value_of_the_wrong_kind_never_gets_past_as_another_error(tmp_path, name):
    path = Path(save_case(name, tmp_path), "config.json")
    config, refusals = json.loads(path.read_text()), 0
    for key in config:
        for value in (-1, 0, 1.5, "x", [1], [[]], {"x": 1}, {FULL: 1, SLIDING: 1}, None):
            path.write_text(json.dumps(config | {key: value}))
            try:
                open_checkpoint(tmp_path, model_impl="logitry")
            except LogitryError:
                refusals += 1
    assert refusals > 80
