"""Saves random weights in Qwen2.5-1.5B's shape: `random_checkpoint.py TOKENIZER_FOLDER TARGET_FOLDER`.

The peers' converters need real files and a tokenizer, so it borrows the small model's.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config


def main(tokenizer_folder: str, target: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    config = Qwen2Config(
        num_hidden_layers=28,
        hidden_size=1536,
        num_attention_heads=12,
        num_key_value_heads=2,
        intermediate_size=8960,
        vocab_size=151_936,
        tie_word_embeddings=True,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(target)
    tokenizer.save_pretrained(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
