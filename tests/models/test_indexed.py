"""Qwen4's indexers and n-gram tables, and LFM3 beside it."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from logitry import LogitryError, SamplingParams
from logitry.backends.footprint import footprint
from logitry.contract.options import EngineOptions
from logitry.models import open_checkpoint
from logitry.models.files.safetensors import StoredWeights
from logitry.models.spec import NgramTable, find_all
from tests.checkpoints import edit_config, load_oracle, oracle_beams, oracle_total, save_tiny_model
from tests.engine.speculation.liar import lying_llm
from tests.engines import PLAIN_LOOP, load
from tests.models.test_recurrent import PROMPT, TIGHT, total, workload  # noqa: F401
from tests.models.tiny import TINY, save_case
from tests.tiers import slow


def save_mixture(folder, **changes):
    family, config = TINY["qwen4_exp"]
    return save_tiny_model(folder, family, **{"vocab_size": 500, **config, **changes})


@pytest.fixture(scope="module", params=["qwen4_exp", slow("lfm3")])
def model(request, tmp_path_factory):
    return save_case(request.param, tmp_path_factory.mktemp("newest"))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_beams_equal_transformers_as_blocks_begin_to_be_dropped(model, backend):
    prompts = [PROMPT[:7], [*PROMPT[:40], 2, 2, 9, 2]]  # the end token cuts n-grams
    search = SamplingParams(beam_width=3, n=3, max_tokens=12, min_tokens=12, no_repeat_ngram_size=2)
    with load(model, backend=backend, **TIGHT) as llm:
        results = llm.generate(prompts, search)
    same = {"max_new_tokens": 12, "min_new_tokens": 12, "no_repeat_ngram_size": 2, "use_cache": False}
    for prompt, result in zip(prompts, results, strict=True):
        found = [(output.token_ids, pytest.approx(output.score, abs=1e-4)) for output in result.outputs]
        assert found == oracle_beams(load_oracle(model), prompt, 3, **same)


@pytest.mark.slow
def test_more_blocks_than_a_task_scores_and_more_picked_than_a_split(tmp_path):
    shape = {"indexer_compress_ratio": 2, "indexer_budget": 300, "max_position_embeddings": 2048}
    model, prompt = save_mixture(tmp_path, **shape), np.random.default_rng(0).integers(3, 333, 1101).tolist()
    params, found = SamplingParams(n=3, seed=0, max_tokens=6, ignore_eos=True, logprobs=0), []
    for options in ({"threads": 3}, {"max_num_batched_tokens": 50}, {"backend": "torch"}):
        with load(model, **options) as llm:
            found.append(llm.generate(prompt, params)[0].outputs)
    assert found[0] == found[1]
    for output in (found[0][0], found[2][0]):
        expected = oracle_total(load_oracle(model), prompt, output.token_ids)
        assert output.cumulative_logprob == pytest.approx(expected, abs=1e-3)


def test_both_backends_break_ties_alike(tmp_path):
    model = save_mixture(tmp_path, indexer_n_heads=1)  # so that about half of the blocks score zero
    assert total(model) == pytest.approx(total(model, backend="torch"), abs=1e-4)


@pytest.mark.parametrize(
    "weights",
    [slow({}), {"dtype": "bfloat16", "quantization": "int8", "kv_cache_dtype": "int8"}],
    ids=str,
)
def test_the_same_bits_under_chunks_preemption_speculation_and_the_prefix_cache(model, workload, weights):  # noqa: F811
    def bits(results):
        return [(result.outputs, result.prompt_logprobs) for result in results]

    outgrowing = [
        (PROMPT[seed : seed + 9], SamplingParams(seed=seed, max_tokens=60, ignore_eos=True, logprobs=0))
        for seed in range(6)
    ]
    requests = [*outgrowing, *workload]
    with load(model, **weights, **PLAIN_LOOP) as llm:
        alone = [bits(llm.generate(prompt, params))[0] for prompt, params in requests]
    for loader, mode, counted in (
        (load, TIGHT, "preemptions_total"),
        (lying_llm, {"dtype": "float32", "kv_cache_tokens": 4096, "threads": 2}, "tokens_accepted_total"),
    ):
        with loader(model, **{"device": "cpu"} | mode | weights) as llm:
            for _ in ("cold", "with the prefix cache filled"):
                assert bits(llm.generate(*zip(*requests, strict=True))) == alone
            assert llm.stats()[counted] and llm.stats()["prompt_tokens_cached_total"]


def test_a_table_is_read_where_it_lies_in_each_of_ggufs_types(tmp_path, monkeypatch):
    model = save_mixture(tmp_path, ple_embed_dim=256, split_ngram_parts=1)
    tensors, rng = load_file(path := tmp_path / "model.safetensors"), np.random.default_rng(0)
    [name] = [name for name in tensors if "shard" in name]
    for kind in ("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "IQ4_NL", "F16"):
        rows, stored = len(tensors[name]), gguf.GGMLQuantizationType[kind]
        if kind == "F16":
            table = tensors[name].astype(np.float16)
        else:
            blocks, halves = (
                rng.integers(0, 256, (rows, 2, gguf.GGML_QUANT_SIZES[stored][1]), np.uint8),
                1 + ("_1" in kind),
            )
            blocks[..., : 2 * halves] = rng.normal(0, 0.01, (rows, 2, halves)).astype(np.float16).view(np.uint8)
            table = gguf.dequantize(blocks := blocks.reshape(rows, -1), stored)
        save_file(tensors | {name: table.astype(np.float32)}, path)
        expected = total(model)
        save_file(tensors | {name: table if kind == "F16" else 0 * table}, path)
        with monkeypatch.context() as patch:
            patch.setattr(StoredWeights, "stored_type", lambda _, it, kind=kind: kind if "shard" in it.name else None)
            patch.setattr(StoredWeights, "read_blocks", lambda *_, blocks=blocks: blocks)
            assert total(model) == pytest.approx(expected, abs=1e-5), kind
            assert total(model, backend="torch") == pytest.approx(expected, abs=1e-4), kind


def test_the_keys_of_released_configs_are_known(tmp_path):
    def opened(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        checkpoint = open_checkpoint(tmp_path)
        assert not checkpoint.notes
        return checkpoint.model

    ropes = {"full_attention": {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}
    lfm3 = {"vocab_size": 128_000, "hidden_size": 2048, "intermediate_size": 7680, "num_hidden_layers": 24}
    lfm3 |= {"model_type": "lfm3", "num_attention_heads": 16, "conv_bias": False, "norm_eps": 1e-5}
    released = opened(lfm3 | {"rope_parameters": ropes | {"sliding_attention": {"rope_theta": 10_000}}})
    assert released == opened(lfm3) and released.parameters // 10**7 == 172

    text = {
        **{"model_type": "qwen4_exp_text", "vocab_size": 248_320, "hidden_size": 2560, "num_hidden_layers": 4},
        **{
            "num_attention_heads": 24,
            "linear_num_value_heads": 48,
            "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        },
        **{"num_experts": 16, "moe_intermediate_size": 640, "shared_expert_intermediate_size": 640},
        **{"indexer_head_dim": 128, "output_gate_type": "sigmoid", "partial_rotary_factor": 0.25},
        **{"ple_layer_ids": [2], "ple_embed_dim": 2560, "split_ngram_parts": 128, "eos_token_id": 248_044},
        **{"mtp": {"hybrid": True}, "mtp_num_hidden_layers": 1, "mamba_ssm_dtype": "float32"},
    }
    flash = opened(text)
    [table] = find_all(NgramTable, flash)
    assert len(table.shards) == 128 and table.shards[0].shape == (2_500_012, 160)
    for backend in ("native", "torch"):
        options = EngineOptions(device="cpu", backend=backend, dtype="bfloat16")
        assert footprint(flash, options).weights < 2**33 < flash.parameters


@pytest.mark.parametrize(
    "change",
    [{"ple_layer_ids": [2]}, {"indexer_budget": 13}, {"indexer_head_dim": 8}, {"ple_embed_dim": 21}, {"hc_count": 1}],
    ids=str,
)
def test_a_config_that_cannot_run_is_refused_by_its_key(tmp_path, change):
    family, config = TINY["qwen4_exp"]
    shape = {"vocab_size": 500, "hidden_size": 32, "num_attention_heads": 4, "eos_token_id": 2}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family, **shape, **config}))
    open_checkpoint(tmp_path)
    edit_config(tmp_path, **change)
    with pytest.raises(LogitryError, match=next(iter(change))):
        open_checkpoint(tmp_path)
