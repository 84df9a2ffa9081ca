"""What released checkpoints hold that a config.json of transformers' own, or its way of saving, does not."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from logitry import LogitryError
from logitry.models import open_checkpoint
from tests.checkpoints import edit_config, load_oracle
from tests.models.test_families import Case, errors, oracle_logprobs
from tests.models.tiny import save_case

TOKENS = np.random.default_rng(0).integers(3, 333, 20).tolist()
each_backend = pytest.mark.parametrize("backend", ["native", "torch"])


def as_transformers_runs(folder):
    return Case(folder, TOKENS, TOKENS, oracle_logprobs(folder, TOKENS, "float32"), ())


def error(case, backend="native"):
    return errors(case, backend=backend, dtype="float32")[0].max()


def edit_weights(folder, ending, change):
    path = folder / "model.safetensors"
    tensors = {name: change(it) if name.endswith(ending) else it for name, it in load_file(path).items()}
    save_file(tensors, path, {"format": "pt"})


@pytest.mark.parametrize("name", ["nemotron_h, narrow experts", "qwen4_exp"])
def test_experts_may_be_stacked_and_a_table_whole(tmp_path, name):
    case = as_transformers_runs(save_case(name, tmp_path))
    load_oracle(tmp_path).save_pretrained(tmp_path, save_original_format=False)
    assert not any(".experts.0." in key or "shard" in key for key in load_file(tmp_path / "model.safetensors"))
    assert error(case) < 3e-4


def test_the_stored_constants_of_the_hash_overrule_the_seed(tmp_path):
    save_case("qwen4_exp", tmp_path)
    edit_config(tmp_path, seed=7)
    edit_weights(tmp_path, "ngram_heads_vocab_sizes", lambda sizes: sizes - (sizes == sizes[-1]))
    assert error(as_transformers_runs(tmp_path)) < 3e-4


@pytest.mark.parametrize("name", ["layer_multipliers", "ngram_heads_vocab_sizes", "ngram_heads_offsets"])
def test_constants_that_lead_outside_the_table_are_refused(tmp_path, name):
    save_case("qwen4_exp", tmp_path)
    edit_weights(tmp_path, name, lambda constants: np.full_like(constants, 2**62))
    with pytest.raises(LogitryError, match=name):
        open_checkpoint(tmp_path).fetch_weights()


@each_backend
def test_an_fp8_table_has_one_scale_for_all_its_shards(tmp_path, backend):
    save_case("qwen4_exp", tmp_path)
    tensors, scale = load_file(path := tmp_path / "model.safetensors"), np.array([0.003], np.float32)
    packed = {name: (it / scale).astype(ml_dtypes.float8_e4m3fn) for name, it in tensors.items() if "shard" in name}
    save_file(tensors | {name: it.astype(np.float32) * scale for name, it in packed.items()}, path, {"format": "pt"})
    case = as_transformers_runs(tmp_path)
    scales = {f"{name.partition('.shard')[0]}.weight_scale": scale for name in packed}
    save_file(tensors | packed | scales, path)
    edit_config(tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    assert error(case, backend) < 3e-4


@pytest.mark.parametrize(
    ("name", "released"), [("qwen3_moe", {"use_qk_norm": True}), ("nemotron_h", {"time_step_limit": [0, 1e308]})]
)
def test_a_released_spelling_changes_nothing(tmp_path, name, released):
    edit_config(save_case(name, tmp_path), *released)
    plain = open_checkpoint(tmp_path).model
    edit_config(tmp_path, **released)
    assert open_checkpoint(tmp_path).model == plain


def test_modelopts_files_are_refused_before_their_weights_are_needed(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma3"}')
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"kv_cache_quant_algo": "FP8"}}')
    open_checkpoint(tmp_path)
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    with pytest.raises(LogitryError, match="ModelOpt"):
        open_checkpoint(tmp_path)


def test_an_unknown_key_of_the_vision_stack_is_named_and_may_cost_the_images(tmp_path):
    def opened(**vision):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "vision_config": vision}))
        return open_checkpoint(tmp_path)

    noted, blind = opened(patch_size=14, my_note="x"), opened(patch_size=14, use_qk_norm=True)
    assert noted.model.vision and "vision_config.my_note" in noted.notes[0]
    assert not blind.model.vision and "vision_config.use_qk_norm" in blind.model.why_blind


@pytest.mark.parametrize("is_deleted", [False, True])
def test_weights_that_are_read_late_never_come_from_another_file(tmp_path, is_deleted):
    model, weights = open_checkpoint(save_case("qwen3_moe", tmp_path)).fetch_weights()
    weights.read(model.head.weight)
    edit_weights(tmp_path, "weight", np.negative)
    if is_deleted:
        (tmp_path / "model.safetensors").unlink()
    with pytest.raises(LogitryError, match=r"model\.safetensors has changed or gone"):
        weights.read(model.head.weight)
