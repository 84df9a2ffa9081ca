"""BERT: attention both ways, learned positions and token types, and a layer norm after each op.

RoBERTa, DistilBERT and MPNet differ from it in little but their names.
"""

from dataclasses import replace
from typing import NamedTuple

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.readout import Dense, Nonlinearity, TextHead
from logitry.models.spec import (
    ENCODER,
    Attention,
    Block,
    Embedding,
    Linear,
    Mlp,
    Model,
    Norm,
    Op,
    Pooled,
    RelativeBias,
    Stack,
    Tensor,
    Tokens,
)


class Names(NamedTuple):
    """Of a layer's weights."""

    layers: str = "encoder.layer"
    projections: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    output: str = "attention.output.dense"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    norms: tuple[str, str] = ("attention.output.LayerNorm", "output.LayerNorm")


def describe(config: Config) -> Model:
    config.assume(type_vocab_size=2)
    config.ignore("directionality", "pooler_*")
    return encoder(config, Names())


def classifier(config: Config, labels: int) -> TextHead:
    return two_layer_head(config, labels, "pooler.dense", "classifier")


def encoder(config: Config, names: Names, skipped_positions: int = 0, bias: RelativeBias | None = None) -> Model:
    config.assume(hidden_act="gelu", layer_norm_eps=1e-12, max_position_embeddings=512)
    config.require("is_decoder", False)
    config.require("position_embedding_type", "absolute")
    config.ignore("tie_word_embeddings", "*_dropout_prob")
    width, inner = config.size("hidden_size"), config.size("intermediate_size")
    activation = parts.activation(config, known=parts.OLDER_ACTIVATIONS)

    def norm(path: str) -> Norm:
        return parts.layer_norm(path, width, config.positive("layer_norm_eps"))

    def table(name: str, entries: int) -> Tensor:
        return Tensor(f"embeddings.{name}_embeddings.weight", (entries, width))

    blocks, last = [], None  # the norm after one op is the norm before the next
    for layer in parts.layers(config):
        path = f"{names.layers}.{layer}"
        projections = [
            parts.linear(f"{path}.{name}", width, width, True) for name in (*names.projections, names.output)
        ]
        up = parts.linear(f"{path}.{names.up}", inner, width, True)
        down = parts.linear(f"{path}.{names.down}", width, inner, True)
        attend = replace(attention(config, *projections), relative_bias=bias)
        ops: list[Op] = [attend, Mlp(up=up, down=down, activation=activation)]
        for op, name in zip(ops, names.norms, strict=True):
            blocks.append(Block(op, before=last, keeps_norm=True))
            last = norm(f"{path}.{name}")
    assert last
    stored = checks.integer("max_position_embeddings", config.get("max_position_embeddings"), skipped_positions + 1)
    types = config.count("type_vocab_size")
    inputs = Tokens(
        Embedding(table("word", config.size("vocab_size"))),
        positions=Embedding(table("position", stored).rows(skipped_positions, stored)),
        types=Embedding(table("token_type", types)) if types else None,
        norm=norm("embeddings.LayerNorm"),
        of_source=True,
    )
    stack = Stack(name=ENCODER, inputs=inputs, blocks=tuple(blocks), norm=last, output=Pooled(("mean",)))
    return Model((stack,), stored - skipped_positions)


def attention(config: Config, query: Linear, key: Linear, value: Linear, output: Linear) -> Attention:
    size = parts.width_per_head(config, "hidden_size", "num_attention_heads")
    return replace(parts.plain_attention(query, key, value, output, size), over_source=True)


def two_layer_head(config: Config, labels: int, first: str, second: str, activation: Nonlinearity = "tanh") -> TextHead:
    width = config.size("hidden_size")
    hidden, scores = parts.linear(first, width, width, True), parts.linear(second, labels, width, True)
    return TextHead(("first",), (Dense(hidden, activation), Dense(scores)))
