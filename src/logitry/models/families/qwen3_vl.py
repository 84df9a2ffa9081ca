"""Qwen3-VL: a Qwen3 whose rope has an image's axes, and whose first layers take more of its vision stack's outputs."""

import math
from collections.abc import Callable

from logitry.contract import checks
from logitry.models import parts, vision_parts
from logitry.models.config import Config
from logitry.models.families import qwen3
from logitry.models.rope import patch_rope
from logitry.models.spec import (
    VISION,
    Block,
    IntoStream,
    Linear,
    Mlp,
    Model,
    Norm,
    Patches,
    Shuffle,
    Stack,
    Tap,
    Tensor,
)
from logitry.models.spec.rearrangements import ResampledPositions


def describe(config: Config, describe_text: Callable[[Config], Model] = qwen3.describe) -> Model:
    text = config.text_model()
    text.assume(rope_theta=500_000, max_position_embeddings=128_000, mrope_section=[24, 20, 20])
    return with_vision(describe_text(text), config, placeholder=151_655, has_taps=True)


def with_vision(model: Model, config: Config, placeholder: int, has_taps: bool = False) -> Model:
    def describe_vision(vision: Config) -> Stack:
        vision.assume(hidden_size=1152, intermediate_size=4304, depth=27, num_heads=16, hidden_act="gelu_pytorch_tanh")
        vision.assume(patch_size=16, spatial_merge_size=2)
        vision.require("in_channels", 3)
        vision.ignore("out_hidden_size")  # which is the decoder's width
        width, size, merge = map(vision.size, ("hidden_size", "patch_size", "spatial_merge_size"))
        frames, merged = vision.size("temporal_patch_size", 2), width * merge**2

        def merger(path: str) -> Mlp:
            up = parts.linear(f"visual.{path}.linear_fc1", merged, merged, True)
            down = parts.linear(f"visual.{path}.linear_fc2", model.decoder.width, merged, True)
            return Mlp(up=up, down=down, activation=parts.OLDER_ACTIVATIONS["gelu"])

        def tap(number: int, layer: int) -> Tap:
            path = f"deepstack_merger_list.{listed.index(layer)}"
            steps = Shuffle(merge), _norm(f"{path}.norm", merged), merger(path)
            return Tap(2 * (layer + 1), steps, added_after_blocks=2 * (number + 1))

        layers = parts.layers(vision, "depth")
        listed = checks.listed("deepstack_visual_indexes", vision.get("deepstack_visual_indexes", [8, 16, 24]))
        tapped = [layer for layer in layers if has_taps and layer in listed][: len(model.decoder.blocks) // 2]
        taps = tuple(tap(*each) for each in enumerate(tapped))
        output = IntoStream((Shuffle(merge), merger("merger")), vision_parts.placeholder(config, placeholder), taps)
        weight = Tensor("visual.patch_embed.proj.weight", (width, 3, frames, size, size)).flattened()
        table = Tensor("visual.pos_embed.weight", (vision.size("num_position_embeddings", 2304), width))
        positions = ResampledPositions(table.rows(0, math.isqrt(table.shape[0]) ** 2), antialiased=False)
        steps = Linear(weight, Tensor("visual.patch_embed.proj.bias", (width,))), positions
        patches = Patches(size=size, merge=merge, frames=frames, steps=steps)
        blocks = tuple(block for layer in layers for block in _layer(vision, f"blocks.{layer}"))
        return Stack(name=VISION, inputs=patches, blocks=blocks, norm=_norm("merger.norm", width), output=output)

    return vision_parts.with_vision(model, config, describe_vision)


def _norm(path: str, width: int) -> Norm:
    return parts.layer_norm(f"visual.{path}", width, 1e-6)


def _layer(vision: Config, path: str) -> list[Block]:
    width, inner, heads = (vision.size(key) for key in ("hidden_size", "intermediate_size", "num_heads"))
    query, key, value = parts.linear(f"visual.{path}.attn.qkv", 3 * width, width, True).split(*[width] * 3)
    output, rope = parts.linear(f"visual.{path}.attn.proj", width, width, True), patch_rope(vision, width // heads, 1e4)
    attention = vision_parts.attention(query, key, value, output, width // heads, rope=rope)
    mlp = Mlp(
        up=parts.linear(f"visual.{path}.mlp.linear_fc1", inner, width, True),
        down=parts.linear(f"visual.{path}.mlp.linear_fc2", width, inner, True),
        activation=parts.activation(vision, known=parts.OLDER_ACTIVATIONS),
    )
    return [Block(attention, _norm(f"{path}.norm1", width)), Block(mlp, _norm(f"{path}.norm2", width))]
