"""mT5: T5 with a gated MLP, whose outputs are never scaled."""

from logitry.models.config import Config
from logitry.models.families import t5
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(feed_forward_proj="gated-gelu")
    config.ignore("tie_word_embeddings")  # a stored head is the head
    return t5.model(config, scales_outputs=False)
