"""LFM2-VL's checkpoints, whose text model is an LFM2."""

from logitry.models.config import Config
from logitry.models.families import lfm2
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    return lfm2.describe(config.text_model())
