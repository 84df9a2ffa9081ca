"""A tiny model of each family that takes crops of any shape, and its inputs as transformers takes them."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

from tests.checkpoints import _LLAMA_SHAPE, _SHAPE, _save_tokenizer
from tests.images.tiny import IMAGE_TOKEN, TEMPLATE, add_processor
from tests.models.tiny import TINY

PATCH = 4


def _patches(pixels, size):
    """[rows, columns, y, x, channel]"""
    return torch.tensor(pixels).unflatten(0, (-1, size)).unflatten(2, (-1, size)).transpose(1, 2)


def _padded(rows, value=0):
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)


def _qwen_inputs(crops):
    grids = [_patches(pixels, PATCH) for pixels in crops]
    merged = torch.cat([_patches(grid.flatten(2).numpy(), 2).flatten(0, 3) for grid in grids])
    values = merged.view(-1, 1, PATCH**2, 3).permute(0, 3, 1, 2).repeat(1, 1, 2, 1).flatten(1)
    return {"pixel_values": values, "image_grid_thw": torch.tensor([[1, *grid.shape[:2]] for grid in grids])}


def _gemma_inputs(crops, size=PATCH):
    grids = [_patches(pixels, size).flatten(2) for pixels in crops]
    places = [torch.cartesian_prod(*map(torch.arange, grid.shape[:2])).flip(1) for grid in grids]
    return {"pixel_values": _padded([grid.flatten(0, 1) for grid in grids]), "image_position_ids": _padded(places, -1)}


def _lfm_inputs(crops):
    inputs = _gemma_inputs(crops)
    shapes = torch.tensor([pixels.shape[:2] for pixels in crops]) // PATCH
    mask = inputs.pop("image_position_ids")[..., 0] >= 0
    return inputs | {"spatial_shapes": shapes, "pixel_attention_mask": mask.long()}


class Processor(NamedTuple):
    tokens: list
    markup: str
    settings: dict
    inputs: Callable


_QWEN = Processor(
    ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
    "<|vision_start|><|image_pad|><|vision_end|>",
    {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": PATCH, "min_pixels": 64, "max_pixels": 2400},
    _qwen_inputs,
)
_GEMMA = Processor(
    ["<|image|>", "<|image>", "<image|>"],
    "<|image|>",
    {"image_processor_type": "Gemma4ImageProcessor", "patch_size": PATCH, "max_soft_tokens": 20},
    _gemma_inputs,
)
_UNIFIED = _GEMMA._replace(inputs=lambda crops: _gemma_inputs(crops, 3 * PATCH))
_LFM = Processor(
    ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"]
    + [f"<|img_row_{row}_col_{column}|>" for row in (1, 2) for column in (1, 2)],
    "<image>",
    {"image_processor_type": "Lfm2VlImageProcessor", "encoder_patch_size": PATCH, "tile_size": 24, "max_tiles": 2}
    | {"min_image_tokens": 2, "max_image_tokens": 12},
    _lfm_inputs,
)

_TOWER = {"hidden_size": 40, "intermediate_size": 52, "patch_size": PATCH}
_LAYERS = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2}
_QWEN_TOWER = _TOWER | {"depth": 3, "num_heads": 2, "num_position_embeddings": 49}
_TAPPED = _QWEN_TOWER | {"deepstack_visual_indexes": [0, 2]}
_GEMMA_TOWER = _LAYERS | {"num_key_value_heads": 1, "head_dim": 24, "position_embedding_size": 64}
_SIGLIP2 = _LAYERS | {"model_type": "siglip2_vision_model", "num_patches": 25, "vision_use_head": False}
_NO_TOWER = {"patch_size": PATCH, "mm_embed_dim": 40, "output_proj_dims": 40, "mm_posemb_size": 24}
_CONVOLVING = {"num_hidden_layers": 3, "num_key_value_heads": 1, "layer_types": ["conv", "full_attention", "conv"]}
_SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [2, 1, 1]}}
_FLASH_NEXT = {"indexer_compress_ratio": 4, "partial_rotary_factor": 0.25}
_BOTH_WAYS = {"use_bidirectional_attention": "vision"}

# name: (model_type, the case in TINY that is its text model, changes to that, vision_config, processor)
TOWERS = {
    "qwen3_vl": ("qwen3_vl", "qwen3_vl", {"num_hidden_layers": 3}, _TAPPED, _QWEN),
    "qwen3_vl_moe": ("qwen3_vl_moe", "qwen3_vl_moe", _SECTIONS, _TAPPED, _QWEN),
    "qwen3_5": ("qwen3_5", "qwen3_5", {}, _QWEN_TOWER, _QWEN),
    "qwen3_5_moe": ("qwen3_5_moe", "qwen3_5_moe", _SECTIONS, _QWEN_TOWER, _QWEN),
    "qwen4": ("qwen4", "qwen4", {}, _QWEN_TOWER, _QWEN),
    "qwen4_moe": ("qwen4_moe", "qwen4_moe", {}, _QWEN_TOWER, _QWEN),
    "qwen4_exp": ("qwen4_exp", "qwen4_exp", _FLASH_NEXT, _QWEN_TOWER, _QWEN),
    "lfm3_vl": ("lfm3_vl", "lfm3", {}, _LAYERS | _CONVOLVING, _QWEN),
    "gemma4, clipped": ("gemma4", "gemma4", {}, _GEMMA_TOWER | {"use_clipped_linears": True}, _GEMMA),
    "gemma4, both ways": ("gemma4", "gemma4, experts", _BOTH_WAYS, _GEMMA_TOWER | {"standardize": True}, _GEMMA),
    "gemma4_unified": ("gemma4_unified", "unified gemma4", {}, _NO_TOWER, _UNIFIED),
    "lfm2_vl": ("lfm2_vl", "lfm2_vl", {}, _SIGLIP2, _LFM),
}


def save_tower(name, folder):
    """Every weight, bound and statistic is random."""
    kind, case, changes, vision, processor = TOWERS[name]
    family, own = TINY[case]
    text = _SHAPE | _LLAMA_SHAPE | own | changes | {"model_type": family, "vocab_size": 500, "pad_token_id": 0}
    text.pop("wrapper", None)
    vision = vision | ({"out_hidden_size": text["hidden_size"]} if "qwen" in kind else {})
    outer = {"image_token_id": IMAGE_TOKEN} | ({"projector_hidden_size": 44} if "lfm" in kind else {})
    config = transformers.AutoConfig.for_model(
        kind, **deepcopy({"text_config": text, "vision_config": vision}), **outer
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for key, weight in model.state_dict().items():
        if not weight.is_floating_point():
            continue
        if weight.ndim == 0:
            weight.uniform_(0.8, 1.6).mul_(-1 if key.endswith("min") else 1)
        elif weight.ndim == 1:
            weight.normal_(-3 if key.endswith("A_log") else 0 if key.endswith("bias") else 1, 0.2)
        else:
            weight.normal_(0, 0.35 if len(weight) == 500 else 0.18)
    model.save_pretrained(folder)
    _save_tokenizer(Path(folder), 500)
    add_processor(folder, processor.tokens, TEMPLATE.replace("<image>", processor.markup), **processor.settings)
    return str(folder)


def oracle_inputs(name, prompt, more_tokens=()):
    ids = torch.tensor([[*prompt.tokens, *more_tokens]])
    inputs = TOWERS[name][-1].inputs([np.array(placed.crop.pixels()) for placed in prompt.crops])
    types = {} if "lfm" in name else {"mm_token_type_ids": (ids == IMAGE_TOKEN).long()}
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **inputs, **types}
