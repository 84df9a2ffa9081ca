"""Gemma 4 unified's multimodal checkpoints. They have no encoder: a token is one large patch, projected."""

from logitry.models import parts, vision_parts
from logitry.models.config import Config
from logitry.models.families import gemma4, gemma4_unified_text
from logitry.models.spec import VISION, Model, Norm, Patches, Stack, Tensor
from logitry.models.spec.rearrangements import AxisPositions


def describe(config: Config) -> Model:
    text = config.text_model()
    model = gemma4_unified_text.describe(text)

    def describe_vision(vision: Config) -> Stack:
        size = vision.size("patch_size", 16) * vision.size("pooling_kernel_size", 3)
        vision.require("model_patch_size", size)
        vision.ignore("num_soft_tokens")  # the processor's settings say that
        width, values = vision.size("mm_embed_dim", 3840), 3 * size**2
        table = Tensor("vision_embedder.pos_embedding", (vision.size("mm_posemb_size", 1120), 2, width))
        columns, rows = (table.flattened().transposed().rows(at, at + width).transposed() for at in (0, width))
        projection = parts.linear("vision_embedder.patch_dense", width, values, True)
        steps = _norm("patch_ln1", values), projection, _norm("patch_ln2", width), AxisPositions(columns, rows)
        patches = Patches(size=size, merge=1, steps=steps, channels_last=True)
        output = gemma4.into_stream(config, text, vision, width)
        return Stack(name=VISION, inputs=patches, blocks=(), norm=_norm("pos_norm", width), output=output)

    return vision_parts.with_vision(model, config, describe_vision)


def _norm(name: str, width: int) -> Norm:
    return parts.layer_norm(f"vision_embedder.{name}", width, 1e-5)
