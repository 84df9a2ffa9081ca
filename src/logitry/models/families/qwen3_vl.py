"""Qwen3-VL's checkpoints, whose text model is a Qwen3."""

from logitry.models.config import Config
from logitry.models.families import qwen3
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    text = config.text_model()
    text.assume(rope_theta=500_000, max_position_embeddings=128_000)
    return qwen3.describe(text)
