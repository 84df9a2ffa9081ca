"""M2M100 and NLLB: BART with each norm before its op, and sinusoids that count on from the padding token's id."""

from logitry.models.config import Config
from logitry.models.families import bart
from logitry.models.spec import Model, Sinusoids


def describe(config: Config) -> Model:
    config.assume(activation_function="relu", scale_embedding=True, pad_token_id=1)
    half = bart.even_width(config) // 2
    sinusoids = Sinusoids(tuple(1e4 ** (-i / (half - 1)) for i in range(half)), config.count("pad_token_id") + 1)
    return bart.model(config, pre_norm=True, sinusoids=sinusoids, head_bias=False)
