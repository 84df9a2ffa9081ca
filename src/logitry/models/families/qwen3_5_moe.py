"""Qwen3.5-MoE's multimodal checkpoints."""

from logitry.models.config import Config
from logitry.models.families import qwen3_5_moe_text
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(tie_word_embeddings=False)
    return qwen3_5_moe_text.describe(config.text_model())
