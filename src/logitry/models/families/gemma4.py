"""Gemma 4's multimodal checkpoints."""

from logitry.models.config import Config
from logitry.models.families import gemma4_text
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    return gemma4_text.describe(config.text_model())
