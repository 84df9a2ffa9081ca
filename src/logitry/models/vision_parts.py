"""The parts that vision stacks share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import LogitryError
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import (
    VISION,
    Attention,
    Block,
    GridPositions,
    IntoStream,
    Linear,
    Mlp,
    Model,
    Norm,
    Patches,
    Stack,
    Tensor,
)


def with_vision(model: Model, config: Config, describe: Callable[[Config], Stack]) -> Model:
    """`describe` is given the `vision_config`. What it refuses costs the model its images, and not its text."""
    if config.get("vision_config") is None:
        return model
    try:
        stack = describe(config.vision_model)
    except LogitryError as error:
        return model.blinded(error)
    return replace(model, vision=stack)


def blinded_by_unknown_keys(model: Model, config: Config) -> Model:
    if model.vision:
        try:
            config.vision_model.refuse_unknown_keys(otherwise="")
        except LogitryError as error:
            return model.blinded(error)
    return model


def placeholder(config: Config, default: int | None = None) -> int:
    return checks.integer("image_token_id", config.get("image_token_id", config.get("image_token_index", default)), 0)


def attention(query: Linear, key: Linear, value: Linear, output: Linear, head_width: int, **fields: Any) -> Attention:
    """Among a crop's patches. `fields` are those of Attention that differ from the plain one."""
    if not head_width or query.outputs % key.outputs or key.outputs % head_width:
        raise LogitryError("config.json's vision_config has a number of heads that does not fit its widths")
    return replace(parts.plain_attention(query, key, value, output, head_width), over_source=True, **fields)


def siglip_norm(vision: Config, path: str) -> Norm:
    return parts.layer_norm(path, vision.size("hidden_size"), vision.positive("layer_norm_eps", 1e-6))


def siglip_blocks(vision: Config, path: str) -> tuple[Block, ...]:
    vision.assume(hidden_act="gelu_pytorch_tanh")
    vision.ignore("vision_use_head")  # which pools an image, and so never runs here
    width, inner, heads = (vision.size(key) for key in ("hidden_size", "intermediate_size", "num_attention_heads"))
    activation, blocks = parts.activation(vision, known=parts.OLDER_ACTIVATIONS), []
    for layer in (f"{path}.encoder.layers.{number}" for number in parts.layers(vision)):
        query, key, value, output = (
            parts.linear(f"{layer}.self_attn.{name}_proj", width, width, True) for name in ("q", "k", "v", "out")
        )
        attend = attention(query, key, value, output, width // heads)
        up = parts.linear(f"{layer}.mlp.fc1", inner, width, True)
        mlp = Mlp(up=up, down=parts.linear(f"{layer}.mlp.fc2", width, inner, True), activation=activation)
        blocks.append(Block(attend, before=siglip_norm(vision, f"{layer}.layer_norm1")))
        blocks.append(Block(mlp, before=siglip_norm(vision, f"{layer}.layer_norm2")))
    return tuple(blocks)


def siglip(vision: Config, path: str, merge: int, output: IntoStream) -> Stack:
    """For square crops of one size."""
    vision.require("num_channels", 3)
    width, size = vision.size("hidden_size"), vision.size("patch_size")
    side, embeddings = vision.size("image_size") // size, f"{path}.embeddings"
    if not side or side % merge:
        raise LogitryError(f"config.json gives an image {side} patches a side, which cannot be merged in {merge}s")
    weight = Tensor(f"{embeddings}.patch_embedding.weight", (width, 3, size, size)).flattened()
    projection = Linear(weight, Tensor(f"{embeddings}.patch_embedding.bias", (width,)))
    positions = GridPositions(Tensor(f"{embeddings}.position_embedding.weight", (side * side, width)))
    patches = Patches(size=size, merge=merge, steps=(projection, positions), grid=(side // merge, side // merge))
    norm = siglip_norm(vision, f"{path}.post_layernorm")
    return Stack(name=VISION, inputs=patches, blocks=siglip_blocks(vision, path), norm=norm, output=output)
