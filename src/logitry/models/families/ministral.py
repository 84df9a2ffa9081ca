"""Ministral: transformers' name for a Mistral with `layer_types`."""

from logitry.models.config import Config
from logitry.models.families import mistral
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    return mistral.describe(config)
