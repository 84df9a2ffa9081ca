"""Saves random weights in a larger model's shape: `random_checkpoint.py SHAPE TOKENIZER_FOLDER TARGET_FOLDER`.

The peers' converters need real files and a tokenizer, so it borrows the small model's.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

_KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
_QWEN4 = {"linear_num_value_heads": 16, "partial_rotary_factor": 0.25, "indexer_n_heads": 4, "indexer_head_dim": 128}
_QWEN4 |= {"indexer_kv_heads": 1, "indexer_budget": 2048, "indexer_compress_ratio": 4, "output_gate_type": "sigmoid"}
_MAMBA, _FULL = "linear_attention", "full_attention"
# The model_type, the values of those keys, and the rest of the config.
SHAPES = {
    "qwen2.5-1.5b-shape": (
        "qwen2",
        (28, 1536, 12, 2, 151_936),
        {"intermediate_size": 8960, "tie_word_embeddings": True},
    ),
    "gemma3-1b-shape": ("gemma3_text", (26, 1152, 4, 1, 262_144), {"intermediate_size": 6912, "sliding_window": 512}),
    "small-mixture": (
        "qwen3_moe",
        (16, 1024, 16, 4, 49_152),
        {"head_dim": 64, "num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 512},
    ),
    "qwen3.5-0.8b-shape": (
        "qwen3_5_text",
        (24, 1024, 8, 2, 248_320),
        {"intermediate_size": 3584, "linear_num_value_heads": 16, "tie_word_embeddings": True},
    ),
    "lfm2-350m-shape": (
        "lfm2",
        (16, 1024, 16, 8, 65_536),
        {"intermediate_size": 4608, "block_auto_adjust_ff_dim": False, "full_attn_idxs": [2, 5, 8, 10, 12, 14]},
    ),
    "lfm3-1.7b-shape": ("lfm3", (24, 2048, 16, 4, 128_000), {}),
    "qwen4-shape": (
        "qwen4_text",
        (24, 1024, 8, 2, 248_320),
        _QWEN4 | {"intermediate_size": 3584, "tie_word_embeddings": True},
    ),
    "qwen4-mixture": (
        "qwen4_exp_text",
        (12, 1024, 8, 2, 49_152),
        _QWEN4
        | {"num_experts": 64, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
        | {"ple_layer_ids": [2], "ngram_vocab_size_base": 100_000, "split_ngram_parts": 16},
    ),
    "gemma4-unified-shape": (
        "gemma4_unified_text",
        (18, 1536, 8, 4, 262_144),
        {"intermediate_size": 6144, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    "granite4-h-1b-shape": (
        "granitemoehybrid",
        (40, 1536, 12, 4, 100_352),
        {"layer_types": [_FULL if layer % 10 == 5 else _MAMBA for layer in range(40)], "tie_word_embeddings": True}
        | {"mamba_n_heads": 48, "mamba_d_state": 128, "num_local_experts": 0, "num_experts_per_tok": 0}
        | {"intermediate_size": 4096, "shared_intermediate_size": 4096},
    ),
    "nemotron-h-mixture": (
        "nemotron_h",
        (21, 1024, 8, 2, 49_152),
        {"layers_block_type": [_MAMBA, "moe", _MAMBA, "moe", _MAMBA, _FULL, "moe"] * 3, "mamba_num_heads": 32}
        | {"n_routed_experts": 64, "num_experts_per_tok": 6, "moe_intermediate_size": 704}
        | {"moe_shared_expert_intermediate_size": 1408},
    ),
    "glm4.7-flash-mixture": (
        "glm4_moe_lite",
        (12, 1024, 10, 10, 49_152),
        {"intermediate_size": 5120, "n_routed_experts": 32, "moe_intermediate_size": 768, "first_k_dense_replace": 1},
    ),
}
_LEAST_SPREAD = 0.9  # of the experts that evenly chosen ones would reach


def spread_the_routers(model: PreTrainedModel) -> None:
    """Under the initial weights, rows soon look alike and choose the same few experts, unlike a trained model's."""
    model.get_input_embeddings().weight.normal_(0, 1)
    chosen, rows = model.config.num_experts_per_tok, 8
    found = model(torch.randint(model.config.vocab_size, (rows, 16)), output_router_logits=True).router_logits
    total = found[0].shape[-1]
    reached = [len(logits.view(rows, -1, total)[:, -1].topk(chosen).indices.unique()) for logits in found]
    mean, even = sum(reached) / len(reached), total * (1 - (1 - chosen / total) ** rows)
    print(f"{rows} rows reach {mean:.1f} experts in a layer, where even choices would reach {even:.1f}")
    if mean < _LEAST_SPREAD * even:
        raise SystemExit("the routers do not spread the rows")


def fill_vocabulary(path: Path, size: int) -> None:
    """llama.cpp's converter cuts Gemma's embeddings down to the tokenizer's size."""
    stored = json.loads(path.read_bytes())
    vocabulary = stored["model"]["vocab"]
    vocabulary |= {f"unused{token}": token for token in range(len(vocabulary), size)}
    path.write_text(json.dumps(stored))


@torch.no_grad()
def main(shape: str, tokenizer_folder: str, target: str) -> None:
    tokenizer, (family, sizes, rest) = AutoTokenizer.from_pretrained(tokenizer_folder), SHAPES[shape]
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(family, **dict(zip(_KEYS, sizes, strict=True)), **rest, **ids)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if rest.keys() & {"num_experts", "n_routed_experts"}:
        spread_the_routers(model)
    model.save_pretrained(target)
    tokenizer.save_pretrained(target)
    fill_vocabulary(Path(target, "tokenizer.json"), config.vocab_size)


if __name__ == "__main__":
    main(*sys.argv[1:])
