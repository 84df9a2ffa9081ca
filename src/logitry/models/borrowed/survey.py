"""Whether transformers' code for a model gives the right tokens with our attention, and what it asks of the cache."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from logitry.models.borrowed import BorrowedAttention, BorrowedModel
from logitry.models.borrowed.code import (
    Attend,
    AttentionCall,
    Mask,
    ModelCode,
    Unsupported,
    random_model,
    read_config,
    refusing,
)

_BYPASSES = "its attention bypasses transformers' AttentionInterface"
_REFUSED_KEYS = {
    "is_encoder_decoder": "it is an encoder-decoder",
    "quantization_config": "the checkpoint is quantized",
    "alibi": "its attention has ALiBi's biases",
    "attention_chunk_size": "its attention is chunked",
    "attn_temperature_tuning": "it scales its queries by their place in the input",
}
_LAYER_TYPES = {"full_attention", "sliding_attention", "attention"}
_HONOURED_OPTIONS = {"scaling", "softcap", "s_aux"}
# The mask says what the first two say, and the rest change no result.
_IDLE_OPTIONS = {
    *("sliding_window", "is_causal", "dropout", "position_ids", "cache_position", "use_cache", "return_dict"),
    *("output_attentions", "output_hidden_states", "output_router_logits", "deterministic", "logits_to_keep"),
}
_PROBED_TOKENS = 7
_META = torch.device("meta")


def survey(folder: Path) -> BorrowedModel:
    """Builds the model with no weights, and watches it run one token."""
    with refusing(folder):
        config = read_config(folder)
        _check_config(config)
        model = random_model(folder, _META, torch.float32)
        code, attend = ModelCode(model), _Recorder()
        if "position_ids" not in inspect.signature(code.body.forward).parameters:
            raise Unsupported("it takes no position_ids")
        positions = _max_positions(config.get_text_config(decoder=True))
        with _Weightless():
            first = torch.zeros(1, dtype=torch.int64)
            code.sequence_logits(first, _Recorder())  # which the check with the weights will need
            hidden = code.hidden(first, first, attend)
            logits = code.logits(hidden)
        if not attend.calls:
            raise Unsupported(_BYPASSES)
        return BorrowedModel(
            folder=folder,
            vocab_size=min(logits.shape[1], len(model.get_input_embeddings().weight)),
            max_positions=positions,
            parameters=sum(weight.numel() for weight in model.parameters()),
            width=hidden.shape[1],
            attentions=tuple(_attention(call, positions) for call in attend.calls),
        )


def check_tokens_run_apart(code: ModelCode, vocab_size: int, device: torch.device) -> None:
    """With the weights: all but the attention must give tokens that run apart what it gives them in a sequence."""
    positions = torch.arange(_PROBED_TOKENS, device=device)
    tokens = (positions + vocab_size // 2) % vocab_size
    together = _results(lambda attend: code.sequence_logits(tokens, attend))
    apart = _results(lambda attend: code.logits(code.hidden(tokens, positions, attend)))
    tolerance = max(1e-3, 4 * torch.finfo(code.body.dtype).eps)
    if any((one - other).norm() > tolerance * one.norm() for one, other in zip(together, apart, strict=True)):
        raise Unsupported("outside attention, a token's result depends on more than the token and its position")


def _results(run: Callable[[Attend], Tensor]) -> list[Tensor]:
    """The logits of a run, and all that its attention was given."""
    attend = _Recorder()
    results = [run(attend), *(part for call in attend.calls for part in (call.queries, call.keys, call.values))]
    return [each.float().nan_to_num(neginf=0) for each in results]


def _check_config(config: Any) -> None:
    text = config.get_text_config(decoder=True)
    for key, reason in _REFUSED_KEYS.items():
        if getattr(config, key, None) or getattr(text, key, None):
            raise Unsupported(f"{reason} ({key})")
    if getattr(text, "recurrent_kv_cache_mode", None) == "last_loop":
        raise Unsupported("its loops over the layers share one cache (recurrent_kv_cache_mode)")
    if others := set(getattr(text, "layer_types", None) or ()) - _LAYER_TYPES:
        raise Unsupported(f"it has layers of type {min(others)!r}, which are not plain attention")
    # Read rather than imported, since importing some of these families fetches kernels from the hub.
    beside = Path(inspect.getfile(type(text)))
    source = beside.with_name(beside.name.replace("configuration", "modeling"))  # none if it runs another's code
    if source.exists() and b"ALL_ATTENTION_FUNCTIONS" not in source.read_bytes():
        raise Unsupported(_BYPASSES)


def _max_positions(text: Any) -> int:
    """LongRoPE depends on the length past its original context, and a dynamic rope past max_position_embeddings."""
    if not (positions := getattr(text, "max_position_embeddings", None)):
        raise Unsupported("its config has no max_position_embeddings")
    settings = getattr(text, "rope_parameters", None) or {}
    ropes = [each for each in (settings, *settings.values()) if isinstance(each, dict)]
    long_ropes = [each for each in ropes if each.get("rope_type") == "longrope" or "long_mscale" in each]
    return min([positions, *(each["original_max_position_embeddings"] for each in long_ropes)])


def _attention(call: AttentionCall, positions: int) -> BorrowedAttention:
    given = {name for name, value in call.options.items() if value is not None}
    if unknown := given - _HONOURED_OPTIONS - _IDLE_OPTIONS:
        raise Unsupported(f"its attention takes {min(unknown)}, which is not implemented")
    if not isinstance(call.mask, Mask) or len(call.keys) != len(call.queries):
        raise Unsupported("its attention has a mask, a bias or keys of its own making")
    sliding_window, zero = call.mask.sliding_window, torch.tensor(0)
    keys = torch.arange(min(positions, 1 << 20))
    queries = keys[[0, len(keys) // 2, -1], None]
    causal = (keys <= queries) & (keys > queries - (sliding_window or positions))
    if not (call.mask.allows(zero, zero, queries, keys) == causal).all():
        raise Unsupported("its attention is neither causal nor a causal sliding window")
    (_, heads, key_width), (_, kv_heads, value_width) = call.queries.shape, call.values.shape
    return BorrowedAttention(heads, kv_heads, key_width, value_width, sliding_window)


class _Recorder:
    """An attention in which a token sees only itself."""

    def __init__(self) -> None:
        self.calls: list[AttentionCall] = []

    def __call__(self, call: AttentionCall) -> Tensor:
        self.calls.append(call)
        return call.values.repeat_interleave(call.queries.shape[1] // call.values.shape[1], 1)


class _Weightless(TorchDispatchMode):
    """Where weights on the meta device meet real inputs, the result is real zeros, on which the code can branch."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation is torch.ops.aten.convolution.default:
            raise Unsupported("it has convolutional layers")
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        devices = {getattr(leaf, "device", leaf) for leaf in leaves if isinstance(leaf, Tensor | torch.device)}
        if len(devices) < 2:
            return operation(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(_META), (args, kwargs))
        results = operation(*args, **tree_map_only(torch.device, lambda _: _META, kwargs))
        return tree_map_only(Tensor, lambda result: torch.zeros_like(result, device="cpu"), results)
