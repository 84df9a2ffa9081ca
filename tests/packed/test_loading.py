"""Checkpoints that their formats' own libraries packed, against transformers with what those libraries restore."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from logitry import LogitryError
from logitry.backends.native.formats.blocks import Q8_0
from logitry.models.files.packed_matrices import unpacked
from logitry.models.opening import open_checkpoint
from logitry.models.spec import Tensor, find_all
from tests.checkpoints import edit_config
from tests.packed.checkpoints import STORED, copied, expected_scores, scores, scores_with_native_inputs
from tests.tiers import slow, slow_but

CASES = sorted(path.name for path in STORED.iterdir())
QUICK = "gptq_reordered_experts", "awq_deltas", "fp8_experts"


def edit_weights(folder, change):
    tensors = change({name: each.clone() for name, each in load_file(folder / "model.safetensors").items()})
    save_file({name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors")


def assert_exact(folder, case):
    np.testing.assert_allclose(scores(folder, backend="torch", dtype="float32"), expected_scores(case), atol=2e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_those_that_the_library_restores(case, tmp_path):
    assert_exact(copied(case, tmp_path), case)
    checkpoint = open_checkpoint(tmp_path / case)
    expected, stored = (
        {tensor.stored_type for tensor in find_all(Tensor, model)} - {None}
        for model in (checkpoint.model, checkpoint.fetch_weights()[0])
    )
    assert expected and expected <= stored


@pytest.mark.parametrize("case", slow_but(QUICK, CASES))
def test_the_native_backend_keeps_them_packed_with_the_same_bits_in_any_batch(case, tmp_path, monkeypatch):
    monkeypatch.setattr(Q8_0, "pack", None)  # to which they would be widened
    found = scores(folder := copied(case, tmp_path), backend="native", dtype="float32")
    # An input that lies between two levels may fall either way, so a few scores differ.
    assert np.median(np.abs(found - scores_with_native_inputs(folder, "fp8" in case))) < 1e-4
    assert np.abs(found - expected_scores(case)).mean() < 0.12
    in_pieces = scores(folder, backend="native", dtype="float32", threads=2, max_num_batched_tokens=5)
    assert found.tolist() == in_pieces.tolist()


def test_gptqs_second_format_stores_zeros_as_they_are(tmp_path):
    folder = copied(case := "gptq_2_bits", tmp_path)
    edit_weights(folder, lambda tensors: {n: t + 0x55555555 if n.endswith("qzeros") else t for n, t in tensors.items()})
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    edit_config(folder, quantization_config=settings | {"checkpoint_format": "gptq_v2", "format": "gptq_v2"})
    assert_exact(folder, case)


def test_older_compressed_tensors_reorder_their_inputs(tmp_path):
    """The library no longer writes these. They hold what a symmetric GPTQ file does, transposed."""
    names = {"qweight": "weight_packed", "scales": "weight_scale", "g_idx": "weight_g_idx"}

    def renamed(tensors):
        parts = ((*name.rsplit(".", 1), tensor) for name, tensor in tensors.items())
        return {f"{path}.{names.get(end, end)}": each.t() if end in names else each for path, end, each in parts}

    edit_weights(folder := copied(case := "gptq_reordered_fused_head", tmp_path), renamed)
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64, "actorder": "group"}
    edit_config(folder, quantization_config=compressed(**weights))
    assert_exact(folder, case)


@pytest.mark.parametrize("by_columns", [False, True])
def test_fp8_experts_may_be_stacked(by_columns, tmp_path):
    def stacked(tensors):
        path = "model.layers.0.mlp.experts"
        for name, parts in ("gate_up_proj", ("gate_proj", "up_proj")), ("down_proj", ("down_proj",)):
            for end in "", "_scale_inv":
                experts = [[tensors.pop(f"{path}.{index}.{part}.weight{end}") for part in parts] for index in range(3)]
                stack = torch.stack([torch.cat(each) for each in experts])
                tensors[f"{path}.{name}{end}"] = stack.mT if by_columns else stack
        return tensors

    edit_weights(folder := copied("fp8_experts", tmp_path), stacked)
    assert_exact(folder, "fp8_experts")


def test_fbgemm_has_a_scale_for_each_output_as_compressed_tensors_has(tmp_path):
    edit_config(
        folder := copied("compressed_fp8_channel", tmp_path), quantization_config={"quant_method": "fbgemm_fp8"}
    )
    assert_exact(folder, "compressed_fp8_channel")


@pytest.mark.parametrize("backend", ["torch", slow("native")])
@pytest.mark.parametrize("part", ["self_attn.k_proj", "experts.0.down_proj", "experts.1.up_proj"])
def test_any_matrix_may_be_left_in_floats(part, backend, tmp_path):
    folder = copied(case := "gptq_reordered_experts", tmp_path)
    model, weights = open_checkpoint(folder).fetch_weights()
    tensor = next(each for each in find_all(Tensor, model) if part in each.name)
    floats = {f"model.{tensor.name}": torch.tensor(weights.read(tensor))}
    edit_weights(folder, lambda tensors: {name: each for name, each in tensors.items() if part not in name} | floats)
    assert np.abs(scores(folder, backend=backend, dtype="float32") - expected_scores(case)).mean() < 0.04


def compressed(format="pack-quantized", **weights):
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"all": {"weights": weights}}}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method to 'bitsandbytes'"),
        ({"quant_method": "gptq", "bits": 5}, "bits to 5"),
        ({"quant_method": "gptq", "group_size": 16}, "group_size to 16"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "checkpoint_format to 'marlin'"),
        ({"quant_method": "gptq", "dynamic": {".*mlp.*": {"bits": 6}}}, "bits to 6"),
        ({"quant_method": "awq", "version": "gemv"}, "version to 'gemv'"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fmt to 'e5m2'"),
        ({"quant_method": "fp8", "weight_block_size": [1, 32]}, "weight_block_size"),
        (compressed("nvfp4-pack-quantized", num_bits=4), "format to 'nvfp4-pack-quantized'"),
        (compressed(num_bits=4) | {"transform_config": {"config_groups": {}}}, "transform_config"),
        (compressed(num_bits=4) | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("gptq", "quantization_config must be an object"),
    ],
)
def test_other_variants_are_refused_by_name_without_their_weights(settings, named, tmp_path):
    folder = copied("gptq_2_bits", tmp_path)
    (folder / "model.safetensors").unlink()
    edit_config(folder, quantization_config=settings)
    with pytest.raises(LogitryError, match=named):
        open_checkpoint(folder)


@pytest.mark.parametrize(
    ("ending", "change"),
    [("qweight", lambda it: it[1:]), ("scales", lambda it: it[:, 1:]), ("g_idx", lambda it: it * 0), ("qzeros", None)],
)
def test_tensors_that_do_not_fit_together_are_named(ending, change, tmp_path):
    folder, name = copied("gptq_2_bits", tmp_path), f"model.layers.0.mlp.up_proj.{ending}"
    edit_weights(folder, lambda it: it | {name: change(it[name])} if change else (it.pop(name), it)[1])
    with pytest.raises(LogitryError, match=name):
        open_checkpoint(folder).fetch_weights()


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_levels_run_across_the_words(bits):
    words = np.random.default_rng(bits).integers(-(2**31), 2**31, (5, 7), np.int32)
    count = 7 * 32 // bits
    stream = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")[:, : count * bits]
    assert (unpacked(words, bits)[:, :count] == stream.reshape(5, count, bits) @ (1 << np.arange(bits))).all()
