"""The families with Mamba-2 or latent attention, beyond what every family is held to."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from logitry import LogitryError, SamplingParams
from logitry.backends.native import settings
from logitry.backends.native.constants import BFLOAT16, HEAD_INT8, HEAD_INT16
from logitry.backends.native.model.kv_cache import Encodings, store_bytes
from logitry.models import open_checkpoint
from tests.checkpoints import edit_config, save_tiny_model
from tests.engine.speculation.liar import lying_llm
from tests.engines import PLAIN_LOOP
from tests.models.test_families import Case, errors, load, oracle_logprobs
from tests.models.tiny import TINY, save_case

TOKENS = np.random.default_rng(0).integers(3, 333, 300).tolist()  # more than one split of attention
GRANITE = """{"model_type": "granitemoehybrid", "vocab_size": 100352, "hidden_size": 768, "num_hidden_layers": 32,
    "num_attention_heads": 12, "num_key_value_heads": 4, "intermediate_size": 2048, "shared_intermediate_size": 2048,
    "mamba_n_heads": 48, "mamba_d_head": 32, "mamba_d_state": 128, "mamba_chunk_size": 256, "num_local_experts": 0,
    "num_experts_per_tok": 0, "position_embedding_type": "nope", "rope_theta": 10000, "tie_word_embeddings": true}"""
NEMOTRON = """{"model_type": "nemotron_h", "vocab_size": 131072, "hidden_size": 2688, "num_hidden_layers": 52,
    "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME", "num_attention_heads": 32,
    "num_key_value_heads": 2, "head_dim": 128, "mamba_num_heads": 64, "mamba_head_dim": 64, "expand": 2,
    "n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 6, "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712, "intermediate_size": 1856, "norm_eps": 1e-5, "rope_theta": 10000,
    "partial_rotary_factor": 1.0, "rescale_prenorm_residual": true, "time_step_limit": [0.0, Infinity]}"""
GLM = """{"model_type": "glm4_moe_lite", "vocab_size": 154880, "hidden_size": 2048, "num_hidden_layers": 47,
    "num_attention_heads": 20, "num_key_value_heads": 20, "intermediate_size": 10240, "moe_intermediate_size": 1536,
    "topk_method": "noaux_tc", "first_k_dense_replace": 1, "num_nextn_predict_layers": 1, "rope_theta": 1000000,
    "partial_rotary_factor": 1.0}"""


def described(folder, text, **more):
    (folder / "config.json").write_text(json.dumps(json.loads(text) | more))
    return open_checkpoint(folder)


def test_configs_in_the_released_spellings_give_the_released_sizes(tmp_path):
    kinds = ["attention" if layer in (10, 13, 17, 27) else "mamba" for layer in range(32)]
    found = [described(tmp_path, GRANITE, layer_types=kinds), described(tmp_path, NEMOTRON), described(tmp_path, GLM)]
    assert [each.notes for each in found] == [()] * 3
    assert [f"{each.model.parameters:.2e}" for each in found] == ["3.40e+08", "3.16e+10", "2.99e+10"]


def test_a_token_keeps_its_latent_once(tmp_path):
    model = described(tmp_path, GLM, num_hidden_layers=1).model
    assert model.cache_sizes(100).full == 512 + 64
    sizes = [store_bytes(model.decoder, Encodings(BFLOAT16, heads))[0] for heads in (BFLOAT16, HEAD_INT16, HEAD_INT8)]
    assert sizes == [2 * 576, 2 * 576 + 8, 512 + 2 * 64 + 8]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (GLM, {"n_group": 5}),
        (GLM, {"topk_group": 2}),
        (GLM, {"scoring_func": "softmax"}),
        (NEMOTRON, {"n_groups": 7}),
        (NEMOTRON, {"time_step_limit": [2, 1]}),
        (NEMOTRON, {"layers_block_type": ["mamba", "mlp"]}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_config_that_cannot_run_is_refused_by_its_key(tmp_path, text, fault):
    with pytest.raises(LogitryError, match=next(iter(fault))):
        described(tmp_path, text, **fault)


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """The keys' rotated parts are far larger than their latents, as in trained models. Every expert is chosen."""
    folder = tmp_path_factory.mktemp("latent")
    save_case("glm4_moe_lite", folder)
    edit_config(folder, num_experts_per_tok=12)
    tensors = load_file(path := folder / "model.safetensors")
    for name, tensor in tensors.items():
        if "kv_a_proj" in name:
            tensor[72:] *= 32
        elif "q_b_proj" in name:
            tensor.reshape(4, 20, -1)[:, 12:] /= 32
    save_file(tensors, path, {"format": "pt"})
    return Case(folder, TOKENS, TOKENS, oracle_logprobs(folder, TOKENS, "float32"), ())


@pytest.mark.parametrize(("encoding", "most"), [(HEAD_INT16, 0.004), (HEAD_INT8, 0.02)])
def test_a_latent_cache_in_integers_stays_near_transformers(lopsided, monkeypatch, encoding, most):
    monkeypatch.setattr(settings, "_encoding_of_heads", lambda *_: encoding)
    assert 1e-5 < errors(lopsided, dtype="float32")[0].mean() < most


def test_deepseeks_fp8_blocks_serve_each_heads_transposed_matrix(tmp_path):
    sizes = {"hidden_size": 128, "q_lora_rank": 64, "kv_lora_rank": 128, "qk_nope_head_dim": 64, "v_head_dim": 64}
    family, config = TINY["glm4_moe_lite"]
    save_tiny_model(tmp_path, family, vocab_size=333, **config | sizes | {"num_hidden_layers": 1})
    tensors, packed = load_file(path := tmp_path / "model.safetensors"), {}
    for name in [name for name in tensors if "_proj" in name and name.endswith("weight")]:
        outputs, inputs = tensors[name].shape
        blocks = np.random.default_rng(0).uniform(0.01, 0.02, (-(-outputs // 128), -(-inputs // 128))).astype("f4")
        scales = np.kron(blocks, np.ones((128, 128), "f4"))[:outputs, :inputs]
        packed |= {name: (tensors[name] / scales).astype(ml_dtypes.float8_e4m3fn), f"{name}_scale_inv": blocks}
        tensors[name] = packed[name].astype("f4") * scales
    save_file(tensors, path, {"format": "pt"})
    case = Case(tmp_path, TOKENS[:30], TOKENS[:30], oracle_logprobs(tmp_path, TOKENS[:30], "float32"), ())
    save_file(tensors | packed, path)
    edit_config(tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    for backend in ("native", "torch"):
        assert errors(case, backend=backend, dtype="float32")[0].mean() < 0.02, backend


@pytest.mark.parametrize("name", ["granite 4, mamba, experts", "nemotron_h", "deepseek_v3, groups, yarn"])
@pytest.mark.parametrize("options", [{}, {"quantization": "int8", "kv_cache_dtype": "int8"}], ids=str)
def test_the_same_bits_under_chunks_preemption_speculation_and_the_prefix_cache(tmp_path, name, options):
    model, prompts = save_case(name, tmp_path), [TOKENS[:length] for length in (1, 40, 70, 270)] * 2
    searches = [{"temperature": 0}] * 4 + [{"beam_width": 3, "n": 3}, {"seed": 1, "n": 3}] * 2
    params = [SamplingParams(max_tokens=16, ignore_eos=True, logprobs=1, **fields) for fields in searches]
    with load(model, **options, **PLAIN_LOOP) as llm:
        alone = [llm.generate(prompt, one)[0].outputs for prompt, one in zip(prompts, params, strict=True)]
    with lying_llm(model, **options, threads=2, max_num_batched_tokens=37, kv_cache_tokens=340) as llm:
        for _ in ("cold", "with the prefix cache filled"):
            assert [result.outputs for result in llm.generate(prompts, params)] == alone
        stats = llm.stats()
    assert all(stats[f"{count}_total"] for count in ("preemptions", "tokens_accepted", "prompt_tokens_cached"))
