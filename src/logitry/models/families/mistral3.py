"""Mistral 3's multimodal checkpoints, whose text model is a Mistral or a Ministral 3."""

from logitry.models import families
from logitry.models.config import Config
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    text = config.text_model()
    text.assume(model_type="mistral")
    return families.describe(text)
