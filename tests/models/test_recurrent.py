"""The hybrids under everything that forks, cuts or drops a row's past."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from safetensors.numpy import load_file, save_file

from logitry import InvalidRequest, LogitryError, SamplingParams
from logitry.models import open_checkpoint
from logitry.models.families import qwen3_5_text
from tests.checkpoints import edit_config, load_oracle, oracle_beams, oracle_total
from tests.engines import PLAIN_LOOP, load
from tests.models.tiny import save_case
from tests.strategies import GUIDED_OR_NOT, PROMPTS
from tests.tiers import slow

PROMPT = np.random.default_rng(0).integers(3, 333, 150).tolist()
SCORED = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)
TIGHT = {"max_num_batched_tokens": 13, "max_num_seqs": 7, "kv_cache_tokens": 230, "num_scheduler_steps": 5}


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    return save_case("qwen3_5", tmp_path_factory.mktemp("delta"))


@pytest.fixture(scope="module", params=["qwen3_5", "lfm2, biases", slow("nemotron_h")])
def model(request, tmp_path_factory):
    return save_case(request.param, tmp_path_factory.mktemp("hybrid"))


def total(model, **options):
    with load(model, **options) as llm:
        return llm.generate(PROMPT, SCORED)[0].outputs[0].cumulative_logprob


@pytest.mark.parametrize("backend", ["native", slow("torch")])
def test_forks_equal_transformers_through_chunks_preemption_and_the_prefix_cache(model, backend):
    prompts, oracle = [PROMPT[:1], PROMPT[:40], PROMPT[:45], PROMPT[:70]], load_oracle(model)
    search = SamplingParams(beam_width=3, n=3, max_tokens=20, min_tokens=20, no_repeat_ngram_size=2)
    samples = SamplingParams(n=3, seed=1, max_tokens=20, ignore_eos=True, logprobs=0)
    with load(model, backend=backend, **TIGHT | {"kv_cache_tokens": 140}) as llm:
        searched, sampled = llm.generate(prompts, search), llm.generate(prompts, samples)
        assert llm.stats()["preemptions_total"] and llm.stats()["prompt_tokens_cached_total"]
    for prompt, beams, drawn in zip(prompts, searched, sampled, strict=True):
        found = [(output.token_ids, pytest.approx(output.score, abs=1e-4)) for output in beams.outputs]
        same = {"max_new_tokens": 20, "min_new_tokens": 20, "no_repeat_ngram_size": 2, "use_cache": False}
        assert found == oracle_beams(oracle, prompt, 3, **same)
        for output in drawn.outputs:
            assert output.cumulative_logprob == pytest.approx(oracle_total(oracle, prompt, output.token_ids), abs=2e-3)


@pytest.fixture(scope="module")
def workload():
    requests = []

    @settings(max_examples=50)
    @given(prompt=PROMPTS, fields=GUIDED_OR_NOT)
    def collect(prompt, fields):
        scored = 2 if len(requests) % 7 == 0 else None
        params = SamplingParams(max_tokens=20, prompt_logprobs=scored, **fields)
        requests.append((PROMPT[: 15 * (len(requests) % 5)] + prompt, params))

    collect()
    # Only the host can end these beams, by when the backend has overwritten the states of those that go on instead.
    ended_late = SamplingParams(beam_width=4, n=4, max_tokens=20, guided_regex="[a-e ]+", stop=["e", "d "], logprobs=0)
    return [*requests, *((PROMPT[:length], ended_late) for length in range(1, 5))]


@pytest.mark.parametrize("weights", [{}, slow({"dtype": "bfloat16", "quantization": "int8"})], ids=str)
def test_every_control_has_the_same_bits_however_it_is_scheduled(model, workload, weights):
    def bits(results):
        return [(result.outputs, result.prompt_logprobs) for result in results]

    with load(model, **weights, **PLAIN_LOOP) as llm:
        alone = [bits(llm.generate(prompt, params))[0] for prompt, params in workload]
    for mode in ({"threads": 3}, TIGHT):
        with load(model, **weights, **mode) as llm:
            for _ in ("cold", "with the prefix cache filled"):
                assert bits(llm.generate(*zip(*workload, strict=True))) == alone
            assert llm.stats()["kv_tokens_used"] == llm.stats()["state_bytes_used"] == 0


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("keeps_thinking", [True, False])
def test_the_next_turn_resumes_from_a_snapshot(delta, backend, keeps_thinking):
    with load(delta, backend=backend) as llm:
        thought = llm.generate(PROMPT, replace(SCORED, max_tokens=30))[0].outputs[0].token_ids
        prompt = (PROMPT + thought if keeps_thinking else PROMPT[:-3]) + PROMPT[:9]
        [result] = llm.generate(prompt, SCORED)
    assert result.num_cached_tokens == (179 if keeps_thinking else 128)
    expected = oracle_total(load_oracle(delta), prompt, result.outputs[0].token_ids)
    assert result.outputs[0].cumulative_logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_more_states_than_the_machine_holds_are_refused(delta, backend):
    with pytest.raises(InvalidRequest, match="recurrent_states"):
        load(delta, backend=backend, recurrent_states=2**30)


def test_experts_may_be_stored_stacked(tmp_path):
    model = save_case("qwen3_5_moe", tmp_path)
    expected, tensors = total(model), load_file(path := tmp_path / "model.safetensors")
    for experts in {name.split(".0.down_proj")[0] for name in tensors if "experts.0.down_proj" in name}:
        gate, up, down = (
            [tensors.pop(f"{experts}.{i}.{x}_proj.weight") for i in range(6)] for x in ("gate", "up", "down")
        )
        tensors |= {f"{experts}.gate_up_proj": np.hstack([gate, up]), f"{experts}.down_proj": np.stack(down)}
    assert any(name.endswith("gate_up_proj") for name in tensors)
    save_file(tensors, path)
    assert total(model) == expected


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_value_heads_may_take_the_key_heads_in_turn(tmp_path, monkeypatch, backend):
    model = save_case("qwen3_5", tmp_path)
    expected, tensors = total(model, backend=backend), load_file(path := tmp_path / "model.safetensors")
    heads = np.arange(6).reshape(2, 3).T.ravel()
    values = (40 * heads[:, None] + np.arange(40)).ravel()
    channels = np.concatenate([np.arange(48), 48 + values])
    rows = {"in_proj_qkv": channels, "conv1d": channels, "in_proj_z": values}
    rows |= dict.fromkeys(["in_proj_a", "in_proj_b", "A_log", "dt_bias"], heads)
    for name, tensor in tensors.items():
        part = name.partition("linear_attn.")[2].removesuffix(".weight")
        tensors[name] = tensor[:, values].copy() if part == "out_proj" else tensor[rows.get(part, slice(None))]
    save_file(tensors, path)
    adjacent = qwen3_5_text.delta_net
    monkeypatch.setattr(qwen3_5_text, "delta_net", lambda *arguments: replace(adjacent(*arguments), tiled=True))
    assert total(model, backend=backend) == pytest.approx(expected, abs=1e-4)


def test_the_keys_of_released_configs_are_known(tmp_path):
    lfm2 = {
        **{"model_type": "lfm2", "vocab_size": 65536, "hidden_size": 1024, "num_hidden_layers": 16, "num_heads": 16},
        **{"num_attention_heads": 16, "num_key_value_heads": 8, "full_attn_idxs": [2, 5, 8, 10, 12, 14]},
        **{"block_dim": 1024, "block_ff_dim": 6656, "block_norm_eps": 1e-5, "block_out_init_scale": 1.0},
        **{"conv_dim": 1024, "conv_dim_out": 1024, "conv_use_xavier_init": True, "use_pos_enc": True},
    }
    qwen = {
        **{"vocab_size": 248_320, "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 24},
        **{"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16, "mlp_only_layers": []},
        **{"attn_output_gate": True, "mtp_num_hidden_layers": 1, "mamba_ssm_dtype": "float32"},
        "rope_parameters": {"mrope_section": [11, 11, 10], "mrope_interleaved": True, "partial_rotary_factor": 0.25},
    }
    sizes = []
    for config in (lfm2, {"model_type": "qwen3_5", "text_config": qwen, "tie_word_embeddings": True}):
        Path(tmp_path, "config.json").write_text(json.dumps(config))
        checkpoint = open_checkpoint(tmp_path)
        assert not checkpoint.notes
        sizes.append(checkpoint.model.parameters // 10**6)
    assert sizes == [354, 752]


def test_a_model_with_no_attention_is_refused(tmp_path):
    edit_config(save_case("lfm2, biases", tmp_path), layer_types=["conv"] * 4)
    with pytest.raises(LogitryError, match="layer_types"):
        open_checkpoint(tmp_path)
