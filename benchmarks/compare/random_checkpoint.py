"""Saves random weights in a larger model's shape: `random_checkpoint.py SHAPE TOKENIZER_FOLDER TARGET_FOLDER`.

The peers' converters need real files and a tokenizer, so it borrows the small model's.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

_KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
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
}
_LEAST_SPREAD = 0.9  # of the experts that evenly chosen ones would reach


def spread_the_routers(model: PreTrainedModel) -> None:
    """Under the initial weights, rows soon look alike and choose the same few experts, unlike a trained model's."""
    model.get_input_embeddings().weight.normal_(0, 1)
    total, chosen, rows = model.config.num_experts, model.config.num_experts_per_tok, 8
    found = model(torch.randint(model.config.vocab_size, (rows, 16)), output_router_logits=True).router_logits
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
    if "num_experts" in rest:
        spread_the_routers(model)
    model.save_pretrained(target)
    tokenizer.save_pretrained(target)
    fill_vocabulary(Path(target, "tokenizer.json"), config.vocab_size)


if __name__ == "__main__":
    main(*sys.argv[1:])
