"""Marian, as in OPUS-MT: BART with sinusoids for positions."""

from logitry.models.config import Config
from logitry.models.families import bart
from logitry.models.spec import Model, Sinusoids


def describe(config: Config) -> Model:
    config.require("share_encoder_decoder_embeddings", True)
    config.require("decoder_vocab_size", config.size("vocab_size"))
    half = bart.even_width(config) // 2
    return bart.model(config, pre_norm=False, sinusoids=Sinusoids(tuple(1e4 ** (-i / half) for i in range(half))))
