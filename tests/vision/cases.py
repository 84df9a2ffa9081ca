"""Tiny models that see, and prompts of random pixels for them and for transformers."""

import hashlib

import numpy as np

from logitry.contract.images import Crop, ImagePrompt, PlacedCrop
from tests.checkpoints import save_tiny_model

PLACEHOLDER, VOCABULARY = 9, 333
_TOWER = {"hidden_size": 36, "intermediate_size": 70, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 3}
_ALTERNATING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
# The text's family and config, the outer config, and a crop's side in pixels and in tokens.
CASES = {
    "idefics3": ("llama", {"tie_word_embeddings": False}, {"scale_factor": 3, "image_token_id": PLACEHOLDER}, 36, 4),
    "gemma3": ("gemma3_text", _ALTERNATING, {"mm_tokens_per_image": 25, "image_token_index": PLACEHOLDER}, 30, 5),
}


def save_case(name, folder, **text):
    family, config, outer, side, _ = CASES[name]
    outer = outer | {"vision_config": _TOWER | {"image_size": side}}
    return save_tiny_model(folder, family, wrapper=name, outer=outer, vocab_size=VOCABULARY, **config | text)


def crop(name, seed, reads=None):
    """`reads` gains the seed whenever the pixels are asked for."""
    *_, side, tokens = CASES[name]

    def pixels():
        if reads is not None:
            reads.append(seed)
        return np.random.default_rng(seed).uniform(-1, 1, (side, side, 3)).astype(np.float32)

    return Crop(hashlib.sha256(str(seed).encode()).digest(), (tokens, tokens), pixels)


def text(length, seed=0):
    return np.random.default_rng(seed).integers(20, VOCABULARY, length).tolist()


def prompt(*parts):
    """Of lists of tokens and crops."""
    tokens, crops = [], []
    for part in parts:
        if isinstance(part, Crop):
            crops.append(PlacedCrop(len(tokens), part))
        tokens += [PLACEHOLDER] * part.tokens if isinstance(part, Crop) else part
    return ImagePrompt(tokens, tuple(crops))


def oracle_inputs(name, given, more=()):
    import torch

    ids = torch.tensor([[*given.tokens, *more]])
    pixels = torch.tensor(np.stack([placed.crop.pixels() for placed in given.crops])).permute(0, 3, 1, 2)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": pixels}
    if name == "gemma3":
        return inputs | {"token_type_ids": (ids == PLACEHOLDER).long()}
    return inputs | {"pixel_values": pixels[None]}


def oracle_logprobs(name, oracle, given, more=()):
    import torch

    with torch.no_grad():
        return oracle(**oracle_inputs(name, given, more)).logits[0].float().log_softmax(-1).numpy()
