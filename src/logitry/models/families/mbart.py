"""mBART: BART with each norm before its op."""

from logitry.models.config import Config
from logitry.models.families import bart
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    return bart.model(config, pre_norm=True)
