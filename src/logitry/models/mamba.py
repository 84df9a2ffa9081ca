"""The parts that the families with Mamba-2 layers share."""

import math
from typing import Any, NamedTuple

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.rope import FULL
from logitry.models.spec import Mamba, Tensor

MAMBA = "linear_attention"
_OLDER_KINDS = {"mamba": MAMBA, "attention": FULL}


class Sizes(NamedTuple):
    heads: int
    head_width: int
    groups: int
    state: int
    taps: int


def layer_kinds(key: str, listed: list[Any], *others: str) -> list[str]:
    given = [checks.one_of(key, kind, (MAMBA, FULL, *_OLDER_KINDS, *others)) for kind in listed]
    if FULL not in (kinds := [_OLDER_KINDS.get(kind, kind) for kind in given]):
        raise checks.refusal(key, f"a list with at least one {FULL!r}", listed)
    return kinds


def mixer(config: Config, layer: int, name: str, sizes: Sizes, biased: bool, convolution_biased: bool) -> Mamba:
    if sizes.heads % sizes.groups:
        raise checks.refusal("n_groups", f"a divisor of the {sizes.heads} Mamba heads", sizes.groups)
    width, path = config.size("hidden_size"), f"layers.{layer}.{name}"
    values, keys = sizes.heads * sizes.head_width, sizes.groups * sizes.state
    outputs, channels = (values, values, keys, keys, sizes.heads), values + 2 * keys
    gate, value, key, query, decay = parts.linear(f"{path}.in_proj", sum(outputs), width, biased).split(*outputs)
    return Mamba(
        query=(query,),
        key=(key,),
        value=(value,),
        gate=(gate,),
        decay=(decay,),
        output=parts.linear(f"{path}.out_proj", width, values, biased),
        convolution=Tensor(f"{path}.conv1d.weight", (channels, 1, sizes.taps)),
        convolution_bias=Tensor(f"{path}.conv1d.bias", (channels,)) if convolution_biased else None,
        rates=Tensor(f"{path}.A_log", (sizes.heads,)),
        decay_bias=Tensor(f"{path}.dt_bias", (sizes.heads,)),
        skips=Tensor(f"{path}.D", (sizes.heads,)),
        norm=parts.rms_norm(config, f"{path}.norm", values),
        step_limits=_step_limits(config),
        store=layer,
        key_heads=sizes.groups,
        value_heads=sizes.heads,
        key_width=sizes.state,
        value_width=sizes.head_width,
    )


def _step_limits(config: Config) -> tuple[float, float]:
    """JSON has no infinity, so a config has one of transformers' two spellings, or a number too large for float32."""
    key = "time_step_limit"
    least, most = config.listed(key, 2, [0, math.inf])
    least = checks.number(key, least, 0, 1e30)
    most = math.inf if most == {"__float__": "Infinity"} else checks.number(key, most, least, math.inf)
    return least, most if most <= 1e30 else math.inf
