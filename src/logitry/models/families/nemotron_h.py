"""Nemotron-H and its successors: each layer is one of Mamba-2, attention with no rope, an MLP or experts."""

from collections.abc import Callable
from dataclasses import replace

from logitry.contract import checks
from logitry.models import mamba, parts
from logitry.models.config import Config
from logitry.models.families import deepseek_v3
from logitry.models.rope import FULL
from logitry.models.spec import (
    Activation,
    Attention,
    Block,
    Experts,
    Linear,
    Mamba,
    Mlp,
    Model,
    Norm,
    Op,
    Tensor,
    Tokens,
)

_LETTERS = {"M": mamba.MAMBA, "*": FULL, "-": "mlp", "E": "moe"}
_OLDER_KEYS = {"n_groups": "mamba_n_groups", "conv_kernel": "mamba_d_conv", "time_step_limit": "mamba_dt_limit"}
_UNUSED = (
    *("num_hidden_layers", "expand", "*chunk_size", "time_step_*", "mamba_*", "use_mamba_kernels", "mtp_*"),
    *("rescale_prenorm_residual", "num_nextn_predict_layers", "rope_theta", "partial_rotary_factor", "*norm_eps"),
    "num_query_groups",
)
_OF_ABSENT_LAYERS = ("mlp_*", "moe_*", *deepseek_v3.MIXTURE_KEYS)


def describe(config: Config) -> Model:
    config.assume(**{key: config.get(older) for key, older in _OLDER_KEYS.items()}, max_position_embeddings=4096)
    config.assume(head_dim=config.get("attention_head_dim", 128), use_conv_bias=config.get("mamba_conv_bias", True))
    config.ignore(*_UNUSED, *_OF_ABSENT_LAYERS)
    config.require("attention_bias", False)
    config.require("sliding_window", 0)
    letters = [_LETTERS.get(letter, letter) for letter in str(config.get("hybrid_override_pattern", ""))]
    listed = checks.listed("layers_block_type", config.get("layers_block_type", config.get("layer_types", letters)))
    builders: dict[str, Callable[..., Op]] = {mamba.MAMBA: _mamba, FULL: _attention, "mlp": _dense, "moe": _mixture}
    blocks = []
    for layer, kind in enumerate(mamba.layer_kinds("layers_block_type", listed, "mlp", "moe")):
        blocks.append(Block(builders[kind](config, layer), before=_norm(config, f"layers.{layer}.norm")))
    model = parts.language_model(config, blocks)
    embedding = model.decoder.tokens.embedding
    embedding = replace(embedding, table=replace(embedding.table, name="embeddings.weight"))
    model = model.with_decoder(inputs=Tokens(embedding), norm=_norm(config, "norm_f"))
    return model.with_logits(head=parts.head(config, embedding))


def _norm(config: Config, path: str) -> Norm:
    return Norm(Tensor(f"{path}.weight", (config.size("hidden_size"),)), config.positive("layer_norm_epsilon", 1e-5))


def _mamba(config: Config, layer: int) -> Mamba:
    config.require("mamba_hidden_act", "silu", "swish")
    sizes = mamba.Sizes(
        heads=config.size("mamba_num_heads", 128),
        head_width=config.size("mamba_head_dim", 64),
        groups=config.size("n_groups", 8),
        state=config.size("ssm_state_size", 128),
        taps=config.size("conv_kernel", 4),
    )
    op = mamba.mixer(config, layer, "mixer", sizes, config.flag("use_bias"), config.flag("use_conv_bias"))
    return replace(op, norm=replace(op.norm, epsilon=config.positive("layer_norm_epsilon", 1e-5)))


def _attention(config: Config, layer: int) -> Attention:
    def moved(linear: Linear | None, name: str) -> Linear:
        assert linear
        return parts.linear(f"layers.{layer}.mixer.{name}_proj", linear.outputs, linear.inputs)

    op = parts.attention(config, layer)
    return replace(
        op, query=moved(op.query, "q"), key=moved(op.key, "k"), value=moved(op.value, "v"), output=moved(op.output, "o")
    )


def _mlp(config: Config, path: str, width: int, inner: int, biased: bool = False) -> Mlp:
    config.require("mlp_hidden_act", "relu2")
    up = parts.linear(f"{path}.up_proj", inner, width, biased)
    down = parts.linear(f"{path}.down_proj", width, inner, biased)
    return Mlp(up=up, down=down, activation=Activation("squared_relu"))


def _dense(config: Config, layer: int, name: str = "mixer", inner_key: str = "intermediate_size") -> Mlp:
    sizes = config.size("hidden_size"), config.size(inner_key)
    return _mlp(config, f"layers.{layer}.{name}", *sizes, config.flag("mlp_bias"))


def _mixture(config: Config, layer: int) -> Experts:
    config.assume(n_routed_experts=8, num_experts_per_tok=2)
    path, width, narrow = f"layers.{layer}.mixer", config.size("hidden_size"), config.count("moe_latent_size")
    shared = _dense(config, layer, "mixer.shared_experts", "moe_shared_expert_intermediate_size")
    inner, biased = config.size("moe_intermediate_size"), config.flag("mlp_bias")
    op = deepseek_v3.mixture(config, path, lambda expert: _mlp(config, expert, narrow or width, inner), shared)
    if not narrow:
        return op
    narrowing = parts.linear(f"{path}.fc1_latent_proj", narrow, width, biased)
    return replace(op, narrowing=narrowing, widening=parts.linear(f"{path}.fc2_latent_proj", width, narrow, biased))
