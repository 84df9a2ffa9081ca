"""config.json's `quantization_config`: which variants load, and what their files' shapes leave unsaid.

What it says of activations and of the KV cache is for kernels that round them to match. Ours keep their own precision.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.config import Config
from logitry.models.files.hub import MODELOPT_CONFIG, read_json
from logitry.models.files.packed_matrices import Scheme
from logitry.models.files.quantised import FP8, INTEGER_BITS, integer_type
from logitry.models.files.weights import Weights
from logitry.models.spec import Experts, Linear, Model, Tensor, find_all, replace_all

_KEY = "quantization_config"
_FORMATS = "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mxfp4-pack-quantized"


def read_scheme(values: Mapping[str, Any]) -> Scheme | None:
    """Of config.json's values."""
    try:
        text = Config(values.get("text_config") or {}, path="text_config.")
        if not (settings := values.get(_KEY) or text.get(_KEY)):
            return None
        config = Config(settings, path=f"{_KEY}.")
        method = str(config.get("quant_method", "bitsandbytes" if "load_in_8bit" in settings else None)).lower()
        if method not in _METHODS:
            raise LogitryError(
                f"config.json sets {_KEY}.quant_method to {method!r:.100}, which is not implemented. "
                f"These are: {', '.join(_METHODS)}"
            )
        return _METHODS[method](config)
    except InvalidRequest as error:
        raise LogitryError(f"config.json: {error}") from None


def refuse_modelopt(folder: Path) -> None:
    """Its checkpoints' config.json may say nothing of it. One that has only its KV cache quantised loads."""
    settings = read_json(folder / MODELOPT_CONFIG).get("quantization")
    if isinstance(settings, Mapping) and (kind := settings.get("quant_algo")):
        raise LogitryError(f"the weights are ModelOpt's {kind!r:.100} ({MODELOPT_CONFIG}), which is not implemented")


def as_expected(model: Model, scheme: Scheme) -> Model:
    """With the types that its weights are likely to have. Only the files say which matrices were left as they were."""
    blocks = tuple(stack.blocks for stack in model.stacks)
    mixtures = list(find_all(Experts, blocks))
    linears = find_all(Linear, tuple(op.experts for op in mixtures) if scheme.method == "mxfp4" else blocks)
    names = {linear.weight.name for linear in linears} - {op.router.weight.name for op in mixtures}
    return _with_types(model, lambda tensor: scheme.expected_type if tensor.name in names else None)


def as_stored(model: Model, weights: Weights) -> Model:
    return _with_types(model, weights.stored_type)


def _with_types(model: Model, type_of: Callable[[Tensor], str | None]) -> Model:
    stacks = replace_all(Tensor, model.stacks, lambda tensor: replace(tensor, stored_type=type_of(tensor)))
    return replace(model, stacks=stacks)


def _group(config: Config, default: int, multiple: int = 32) -> tuple[int, ...]:
    """Nothing where a whole row has one scale."""
    if (size := config.get("group_size", default)) == -1:
        return ()
    if type(size) is not int or size < 1 or size % multiple:
        config.require("group_size", -1)
    return (size,)


def _block(config: Config, key: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Its inputs, and its outputs."""
    if not config.get(key):
        return (), ()
    outputs, inputs = (checks.integer(key, size, low=1) for size in config.listed(key, 2))
    if inputs % 64:
        config.require(key)
    return (inputs,), (outputs,)


def _integers(bits: int, groups: tuple[int, ...]) -> str:
    return integer_type(bits, 32 if groups and groups[0] % 64 else 64)


def _gptq(config: Config) -> Scheme:
    config.require("is_marlin_format", False)
    config.require("pack_dtype", "int32")
    config.require("adapter", {})
    for key in "checkpoint_format", "format":
        config.require(key, "gptq", "gptq_v2")
    groups: tuple[int, ...] = ()
    for each in config, *(config.nested(f"dynamic.{name}", own) for name, own in _entries(config, "dynamic")):
        each.require("bits", *INTEGER_BITS)
        groups += _group(each, 128)
    is_first_format = config.get("checkpoint_format", config.get("format")) != "gptq_v2"
    return Scheme("gptq", _integers(config.get("bits", 4), groups), groups, zero_offset=int(is_first_format))


def _awq(config: Config) -> Scheme:
    config.require("bits", 4)
    for key in "version", "format", "checkpoint_format":
        config.require(key, "gemm", "GEMM")
    if config.get("backend") == "llm-awq":
        config.require("backend")
    groups = _group(config, 128)
    return Scheme("awq", _integers(4, groups), groups)


def _fp8(config: Config) -> Scheme:
    config.require("fmt", "e4m3")
    config.require("expert_dtype", "fp8")
    return Scheme("fp8", FP8, *_block(config, "weight_block_size"))


def _compressed_tensors(config: Config) -> Scheme:
    config.require("transform_config", {})
    config.nested("sparsity_config", config.get("sparsity_config") or {}).require("format", "dense")
    schemes = []
    for name, values in _entries(config, "config_groups"):
        group = config.nested(f"config_groups.{name}", values)
        if weights := group.get("weights"):
            (group if group.get("format") else config).require("format", *_FORMATS)
            schemes.append(_compressed_weights(group.nested("weights", weights)))
    if not schemes:
        config.require("format", "dense")  # only the KV cache is quantised
        return Scheme("compressed-tensors", "BF16")
    return schemes[0]._replace(
        groups=sum((each.groups for each in schemes), ()),
        output_groups=sum((each.output_groups for each in schemes), ()),
    )


def _compressed_weights(config: Config) -> Scheme:
    config.require("type", "int", "float")
    config.require("strategy", "tensor", "channel", "group", "block")
    config.require("dynamic", False)
    is_float, bits = config.get("type") == "float", config.get("num_bits", 8)
    config.require("num_bits", *((4, 8) if is_float else INTEGER_BITS))
    if is_float:
        config.require("symmetric", True)
    if is_float and bits == 4:
        config.require("group_size", 32)
        return Scheme("compressed-tensors", "MXFP4")
    groups, output_groups = _block(config, "block_structure")
    groups += _group(config, -1, 64 if is_float else 32)
    return Scheme("compressed-tensors", FP8 if is_float else _integers(bits, groups), groups, output_groups)


def _entries(config: Config, key: str) -> list[tuple[str, Any]]:
    if not isinstance(entries := config.get(key) or {}, Mapping):
        raise checks.refusal(f"{_KEY}.{key}", "an object", entries)
    return list(entries.items())


_METHODS: dict[str, Callable[[Config], Scheme]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": lambda config: Scheme("mxfp4", "MXFP4"),
}
