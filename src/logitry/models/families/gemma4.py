"""Gemma 4's multimodal checkpoints. The vision stack has the decoder's layers, with a rope along both axes."""

import math
from dataclasses import replace

import numpy as np

from logitry.models import parts, vision_parts
from logitry.models.config import Config
from logitry.models.families import gemma4_text
from logitry.models.rope import patch_rope
from logitry.models.spec import (
    VISION,
    Average,
    Block,
    IntoStream,
    Linear,
    Mlp,
    Model,
    Norm,
    Patches,
    Stack,
    Step,
    Tensor,
)
from logitry.models.spec.rearrangements import Affine, AxisPositions, Standardisation
from logitry.models.spec.weights import Bounds

_PLACEHOLDER = 258_880


def describe(config: Config) -> Model:
    text = config.text_model()
    model = gemma4_text.describe(text, vision_parts.placeholder(config, _PLACEHOLDER))

    def describe_vision(vision: Config) -> Stack:
        vision.assume(hidden_size=768, intermediate_size=3072, num_hidden_layers=16, head_dim=64)
        vision.assume(num_attention_heads=12, num_key_value_heads=12, hidden_activation="gelu_pytorch_tanh")
        vision.assume(patch_size=16, pooling_kernel_size=3)
        vision.require("attention_bias", False)
        vision.ignore("default_output_length", "global_head_dim")
        width, size, merge = map(vision.size, ("hidden_size", "patch_size", "pooling_kernel_size"))
        path, sides = "vision_tower.patch_embedder", vision.size("position_embedding_size", 10_240)
        table = Tensor(f"{path}.position_embedding_table", (2, sides, width))
        projection = parts.linear(f"{path}.input_proj", width, 3 * size**2)
        first = Affine(2, -1), projection, AxisPositions(table.at(0), table.at(1))
        last: list[Step] = [Average(merge), Affine(math.sqrt(width))]
        if vision.flag("standardize"):
            last.append(Standardisation(*(Tensor(f"vision_tower.std_{name}", (width,)) for name in ("bias", "scale"))))
        return Stack(
            name=VISION,
            inputs=Patches(size=size, merge=merge, steps=first, channels_last=True),
            blocks=tuple(block for layer in parts.layers(vision) for block in _layer(vision, layer)),
            norm=None,
            output=into_stream(config, text, vision, width, *last),
        )

    return vision_parts.with_vision(model, config, describe_vision)


def into_stream(config: Config, text: Config, vision: Config, width: int, *first_steps: Step) -> IntoStream:
    """In the larger sizes an image's tokens see the later ones too, but in the sliding layers alone."""
    norm = Norm(None, vision.positive("rms_norm_eps", 1e-6))
    projection = parts.linear("embed_vision.embedding_projection", text.size("hidden_size"), width)
    return IntoStream(
        steps=(*first_steps, norm, projection),
        placeholder=vision_parts.placeholder(config, _PLACEHOLDER),
        both_ways="sliding" if text.flag("use_bidirectional_attention") else "none",
    )


def _layer(vision: Config, layer: int) -> list[Block]:
    width, inner, size = (vision.size(key) for key in ("hidden_size", "intermediate_size", "head_dim"))
    queries, keys = size * vision.size("num_attention_heads"), size * vision.size("num_key_value_heads")
    path, rope = f"vision_tower.encoder.layers.{layer}", patch_rope(vision, size, 100, axes=(2, 1))

    def linear(name: str, outputs: int, inputs: int) -> Linear:
        plain = parts.linear(f"{path}.{name}_proj.linear", outputs, inputs)
        before, after = (
            Bounds(*(Tensor(f"{path}.{name}_proj.{side}_{end}", ()) for end in ("min", "max")))
            for side in ("input", "output")
        )
        return replace(plain, input_bounds=before, output_bounds=after) if vision.flag("use_clipped_linears") else plain

    def norm(name: str, width: int = width) -> Norm:
        return parts.rms_norm(vision, f"{path}.{name}", width)

    def paired(weight: Tensor) -> Tensor:
        """Each half of a stored head is paired within itself, where a Rope pairs one half with the other."""
        return weight.reordered(np.arange(weight.shape[0]).reshape(-1, 2, 2, size // 4).swapaxes(1, 2).ravel().tolist())

    query, key = linear("self_attn.q", queries, width), linear("self_attn.k", keys, width)
    value_norm = Norm(None, vision.positive("rms_norm_eps", 1e-6))
    query_norm, key_norm = (
        replace(value_norm, weight=paired(Tensor(f"{path}.self_attn.{x}_norm.weight", (size,)))) for x in "qk"
    )
    attention = vision_parts.attention(
        replace(query, weight=paired(query.weight)),
        replace(key, weight=paired(key.weight)),
        linear("self_attn.v", keys, width),
        linear("self_attn.o", width, queries),
        size,
        scale=1.0,
        rope=rope,
        query_norm=query_norm,
        key_norm=key_norm,
        value_norm=value_norm,
    )
    mlp = Mlp(
        gate=linear("mlp.gate", inner, width),
        up=linear("mlp.up", inner, width),
        down=linear("mlp.down", width, inner),
        activation=parts.activation(vision, "hidden_activation"),
    )
    return [
        Block(attention, norm("input_layernorm"), norm("post_attention_layernorm")),
        Block(mlp, norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")),
    ]
