"""GPT-2: learned positions, layer norms, an MLP with no gate, and matrices stored as [inputs, outputs]."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import (
    Block,
    Embedding,
    Linear,
    Logits,
    Mlp,
    Model,
    Norm,
    Stack,
    Tensor,
    Tokens,
)


def describe(config: Config) -> Model:
    config.assume(layer_norm_epsilon=1e-5, activation_function="gelu_new", tie_word_embeddings=True)
    config.require("scale_attn_weights", True)
    config.require("scale_attn_by_inverse_layer_idx", False)
    config.ignore("n_ctx", "reorder_and_upcast_attn", "predict_special_tokens")
    config.ignore("hidden_size", "num_attention_heads", "num_hidden_layers", "max_position_embeddings")  # aliases
    width, positions = config.size("n_embd"), config.size("n_positions")
    inner, activation = config.size("n_inner", 4 * width), parts.activation(config, "activation_function")
    head_width = parts.width_per_head(config, "n_embd", "n_head")

    def linear(path: str, outputs: int, inputs: int) -> Linear:
        return Linear(Tensor(f"{path}.weight", (inputs, outputs)).transposed(), Tensor(f"{path}.bias", (outputs,)))

    def norm(path: str) -> Norm:
        return parts.layer_norm(path, width, config.positive("layer_norm_epsilon"))

    blocks = []
    for layer in parts.layers(config, "n_layer"):
        query, key, value = linear(f"h.{layer}.attn.c_attn", 3 * width, width).split(width, width, width)
        output = linear(f"h.{layer}.attn.c_proj", width, width)
        attention = replace(parts.plain_attention(query, key, value, output, head_width), store=layer)
        up, down = linear(f"h.{layer}.mlp.c_fc", inner, width), linear(f"h.{layer}.mlp.c_proj", width, inner)
        mlp = Mlp(up=up, down=down, activation=activation)
        blocks += [Block(attention, before=norm(f"h.{layer}.ln_1")), Block(mlp, before=norm(f"h.{layer}.ln_2"))]
    embedding = Embedding(Tensor("wte.weight", (config.size("vocab_size"), width)))
    learned = Embedding(Tensor("wpe.weight", (positions, width)))
    inputs, logits = Tokens(embedding, learned), Logits(parts.head(config, embedding))
    return Model((Stack(inputs=inputs, blocks=tuple(blocks), norm=norm("ln_f"), output=logits),), positions)
