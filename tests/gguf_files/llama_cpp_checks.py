"""Files that llama.cpp made: each family against transformers, and each vocabulary against llama.cpp's own ids."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.peers.models import llama_cpp_source
from logitry.models import open_checkpoint
from logitry.models.files.gguf_header import read_header
from logitry.models.gguf.architectures import ARCHITECTURES
from logitry.text.tokenizers.gguf_tokenizer import gguf_tokenizer
from tests.checkpoints import edit_config, save_tiny_model, transpose_experts
from tests.encoder_decoder import test_families as encoder_decoder
from tests.encoder_decoder.tiny import oracle, saved, tiny_model
from tests.models.test_families import Case, errors, oracle_logprobs
from tests.models.tiny import TINY

_LONGROPE = {"rope_type": "longrope", "short_factor": [1, 2, 3, 4], "long_factor": [5, 6, 7, 8]}
_EQUAL_SCALES = TINY["deepseek_v3, groups, yarn"][1]["rope_parameters"] | {"mscale": 0.7}
_SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": None, "query_pre_attn_scalar": 8}
_FLASH_NEXT = {"indexer_compress_ratio": 4, "partial_rotary_factor": 0.25}
# GGUF has no key for these, and llama.cpp takes the values of the released models.
_AS_RELEASED = {
    "mistral, sliding window": {"sliding_window": None},
    "mixtral": {"sliding_window": None},
    "qwen2, one layer slides": {"use_sliding_window": False},
    "qwen3_moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "qwen3_vl_moe": {"mlp_only_layers": []},
    "granite 4": {"num_experts_per_tok": 0},
    "nemotron_h": {"time_step_limit": [0.0, 1e9], "mamba_head_dim": 32},
    "nemotron_h, narrow experts": {"mamba_head_dim": 32},
    "deepseek_v3, groups, yarn": {"rope_interleave": True, "rope_parameters": _EQUAL_SCALES},
    "glm4_moe_lite": {"first_k_dense_replace": 1},
    "gemma2": {"query_pre_attn_scalar": 8},
    "gemma3": _SIX_LAYERS,
    "multimodal gemma3": _SIX_LAYERS,
    "phi3, partial rotation": {"head_dim": 8},
    "smollm3": {"use_sliding_window": False, "sliding_window": None},
    "gpt_oss": {"swiglu_limit": 7.0},
    "lfm2, biases": {"conv_bias": False},
    "lfm2_moe": {"routed_scaling_factor": 1.0},
    "qwen3_next": {"mlp_only_layers": [], "norm_topk_prob": True},
    "qwen4_exp": _FLASH_NEXT,
    "multimodal qwen4_exp": _FLASH_NEXT,
    "gpt2, odd sizes": {"n_inner": None, "n_ctx": 512},
}
_TEXT_CLASSES = {"lfm2_vl": "Lfm2ForCausalLM"} | dict.fromkeys(("idefics3", "smolvlm"), "VLlama3ForCausalLM")
_NOT_IN_LLAMA_CPP = {"ministral", "gemma4_unified_text"}  # by model_type
_NOT_IN_LLAMA_CPP |= {"qwen4", "qwen4_text", "qwen4_moe", "qwen4_moe_text"}
CASES = {
    name: (family, config | _AS_RELEASED.get(name, {}))
    for name, (family, config) in TINY.items()
    if config.get("wrapper", family) not in _NOT_IN_LLAMA_CPP
} | {
    f"phi3, {factors} factors": ("phi3", {"rope_parameters": _LONGROPE, "original_max_position_embeddings": original})
    for factors, original in (("short", 128), ("long", 32))
}
T5_CASES = ("t5", "flan-t5", "mt5")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("converted") for name in (*CASES, *T5_CASES)}
    for name in T5_CASES:
        # The converter cannot name the layers of a decoder that is deeper than its encoder.
        saved(tiny_model(name, relative_attention_max_distance=128, num_layers=4), folders[name])
    for name, (family, config) in CASES.items():
        save_tiny_model(folders[name], family, **{"vocab_size": 500, **config})
        if family == "granitemoehybrid":  # as the released files spell it
            edit_config(folders[name], layer_types=config["layer_types"])
        if name == "nemotron_h":  # the same
            edit_config(
                folders[name],
                "layers_block_type",
                "num_experts_per_tok",
                hybrid_override_pattern="M-*M",
                num_hidden_layers=4,
            )
        if name == "qwen3_vl_moe":
            transpose_experts(folders[name])
        if text_class := _TEXT_CLASSES.get(config.get("wrapper")):  # the same
            text_config = json.loads((folders[name] / "config.json").read_bytes())["text_config"]
            edit_config(folders[name], text_config=text_config | {"architectures": [text_class]})
    script = Path(__file__).with_name("convert.py")
    subprocess.run([sys.executable, script, llama_cpp_source(), *folders.values()], check=True)
    return folders


@pytest.mark.parametrize("name", CASES)
def test_a_converted_model_equals_transformers(converted, name):
    folder, tokens = converted[name], np.random.default_rng(0).integers(0, 333, 70).tolist()
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    case = Case(folder / "model.gguf", tokens, tokens, oracle_logprobs(folder, tokens, "float32"), ())
    for backend in ("native", "torch"):
        assert errors(case, backend=backend, dtype="float32", max_model_len=100)[0].max() < 3e-4, backend


@pytest.mark.parametrize("name", T5_CASES)
def test_a_converted_encoder_decoder_equals_transformers(converted, name):
    file, model = converted[name] / "model.gguf", oracle(converted[name])
    for backend in ("native", "torch"):
        assert encoder_decoder.errors(file, model, backend=backend, dtype="float32").max() < 2e-4, backend


def test_no_key_is_unknown_and_every_architecture_has_a_case(converted):
    checkpoints = [open_checkpoint(folder / "model.gguf", max_model_len=100) for folder in converted.values()]
    assert [note for checkpoint in checkpoints for note in checkpoint.notes] == []
    architectures = {checkpoint.metadata["general.architecture"] for checkpoint in checkpoints}
    assert architectures == set(ARCHITECTURES) - {"bert"}  # which llama_cpp_pooling_checks.py has


@pytest.mark.parametrize(
    "name",
    """bert-bge command-r deepseek-coder falcon gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 qwen35 refact
    starcoder""".split(),  # noqa: SIM905
)
def test_a_vocabulary_gives_the_recorded_ids(name):
    path = llama_cpp_source() / f"models/ggml-vocab-{name}.gguf"
    tokenizer, _ = gguf_tokenizer(read_header(path, name).metadata)
    separator = "\n__ggml_vocab_test__\n"
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    recorded = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    assert [tokenizer.encode(text, add_special_tokens=False).ids for text in texts] == recorded
