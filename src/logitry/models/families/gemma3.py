"""Gemma 3's multimodal checkpoints."""

from logitry.models.config import Config
from logitry.models.families import gemma3_text
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    return gemma3_text.describe(config.text_model())
