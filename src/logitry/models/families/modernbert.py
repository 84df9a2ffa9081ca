"""ModernBERT: an encoder with norms before its ops, ropes, a gated MLP, and a sliding window in most layers."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import bert
from logitry.models.readout import Dense, TextHead
from logitry.models.rope import FULL, SLIDING
from logitry.models.spec import ENCODER, Block, Embedding, Mlp, Model, Norm, Pooled, Stack, Tensor, Tokens


def describe(config: Config) -> Model:
    config.assume(hidden_activation="gelu", norm_eps=1e-5, max_position_embeddings=8192, local_attention=128)
    config.assume(global_attn_every_n_layers=3, global_rope_theta=160_000)
    config.ignore("classifier_*", "decoder_bias", "tie_word_embeddings", "sparse_pred*", "initializer_cutoff_factor")
    config.ignore("deterministic_flash_attn", "reference_compile", "repad_logits_with_grad")
    config.ignore("layer_norm_eps", "position_embedding_type")  # which its code has never read
    width, inner, period = map(config.size, ("hidden_size", "intermediate_size", "global_attn_every_n_layers"))
    ropes = {
        FULL: parts.rope(config, FULL, "global_rope_theta"),
        SLIDING: parts.rope(config, SLIDING, "local_rope_theta"),
    }
    windows = {FULL: 0, SLIDING: config.size("local_attention") // 2 + 1}
    activation, blocks = parts.activation(config, "hidden_activation", parts.OLDER_ACTIVATIONS), []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: layer % period != 0)):
        path, biased = f"layers.{layer}", config.flag("attention_bias")
        projections = parts.linear(f"{path}.attn.Wqkv", 3 * width, width, biased).split(width, width, width)
        projections.append(parts.linear(f"{path}.attn.Wo", width, width, biased))
        attention = replace(bert.attention(config, *projections), rope=ropes[kind], sliding_window=windows[kind])
        gate, up = parts.linear(f"{path}.mlp.Wi", 2 * inner, width, config.flag("mlp_bias")).split(inner, inner)
        down = parts.linear(f"{path}.mlp.Wo", width, inner, config.flag("mlp_bias"))
        blocks += [
            Block(attention, before=_norm(config, f"{path}.attn_norm") if layer else None),
            Block(Mlp(gate=gate, up=up, down=down, activation=activation), before=_norm(config, f"{path}.mlp_norm")),
        ]
    embedding = Embedding(Tensor("embeddings.tok_embeddings.weight", (config.size("vocab_size"), width)))
    inputs, norm = Tokens(embedding, norm=_norm(config, "embeddings.norm"), of_source=True), _norm(config, "final_norm")
    stack = Stack(name=ENCODER, inputs=inputs, blocks=tuple(blocks), norm=norm, output=Pooled(("mean",)))
    return Model((stack,), config.max_positions or config.size("max_position_embeddings"))


def classifier(config: Config, labels: int) -> TextHead:
    config.assume(classifier_activation="gelu")
    config.require("classifier_pooling", "cls", "mean")
    width = config.size("hidden_size")
    activation = parts.activation(config, "classifier_activation", parts.OLDER_ACTIVATIONS)
    hidden = Dense(parts.linear("head.dense", width, width, config.flag("classifier_bias")), activation)
    layers = hidden, _norm(config, "head.norm"), Dense(parts.linear("classifier", labels, width, True))
    return TextHead(("mean" if config.get("classifier_pooling") == "mean" else "first",), layers)


def _norm(config: Config, path: str) -> Norm:
    return parts.layer_norm(path, config.size("hidden_size"), config.positive("norm_eps"), config.flag("norm_bias"))
