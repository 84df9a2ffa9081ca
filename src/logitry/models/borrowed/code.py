"""transformers' model code, cut at two seams: its attention is ours, and its head runs apart from its body.

Each token goes through it as a sequence of its own, with its position, so only our attention joins tokens.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

from logitry.contract.errors import LogitryError
from logitry.models.files.hub import read_json

_NAME = "logitry"
_SETTINGS = {"attn_implementation": _NAME, "experts_implementation": "eager", "trust_remote_code": False}


class Mask(NamedTuple):
    """What the model gets when it asks for a mask, and hands back to the attention."""

    allows: Callable[..., Tensor]  # of a sequence, a head, a query's position and a key's
    sliding_window: int


class AttentionCall(NamedTuple):
    """One layer's call of attention. The heads are [tokens, heads, width]."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    mask: Any
    options: dict[str, Any]


Attend = Callable[[AttentionCall], Tensor]
_attend: ContextVar[Attend] = ContextVar("attend")


class Unsupported(Exception):
    """Its text is the reason."""


@contextmanager
def refusing(folder: Path) -> Iterator[None]:
    """Whatever goes wrong inside becomes a LogitryError that names the family."""
    opening = f"the architecture {_family(folder)!r:.100} is not supported through transformers' code"
    try:
        yield
    except Unsupported as reason:
        raise LogitryError(f"{opening}: {reason}") from None
    except Exception as error:  # hundreds of families' code can raise anything
        if isinstance(error, AttributeError) and isinstance(error.obj, Mask):
            raise LogitryError(f"{opening}: it builds on its attention's mask") from None
        raise LogitryError(f"{opening}: it raised {type(error).__name__}: {error!s:.300}") from error


def read_config(folder: Path) -> Any:
    _auto_class(folder)
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def random_model(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    with torch.random.fork_rng([] if device.type in ("cpu", "meta") else [device]), device:
        torch.manual_seed(0)
        return _auto_class(folder).from_config(read_config(folder), dtype=dtype, **_SETTINGS)


def stored_model(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    settings = {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True, **_SETTINGS}
    model, report = _auto_class(folder).from_pretrained(folder, dtype=dtype, **settings)
    # transformers would go on with random weights in their place.
    if report["missing_keys"]:
        raise Unsupported(f"the weight files hold no {min(report['missing_keys'])}")
    if report["mismatched_keys"]:
        name, stored, implied = min(report["mismatched_keys"])
        raise Unsupported(f"the weight {name} has shape {tuple(stored)}, but config.json implies {tuple(implied)}")
    return model.to(device)


class ModelCode:
    def __init__(self, model: Any) -> None:
        self._model = model.eval().requires_grad_(False)
        # The innermost model that embeds the tokens, which leaves out the head and any encoder of images or sound.
        inner = (module for module in model.modules() if isinstance(module, transformers.PreTrainedModel))
        *_, self.body = (module for module in inner if model.get_input_embeddings() in module.modules())

    def sequence_logits(self, tokens: Tensor, attend: Attend) -> Tensor:
        """Of one sequence, as the model's authors meant it to be called."""
        return _run(self._model, attend, input_ids=tokens[None]).logits[0]

    def hidden(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        output = _run(self.body, attend, input_ids=tokens[:, None], position_ids=positions[:, None])
        self._output_type = type(output)
        return output.last_hidden_state[:, 0]

    def logits(self, hidden: Tensor) -> Tensor:
        """The whole model with its body's answer given, since families scale and cap their logits in many ways."""
        answer = self._output_type(last_hidden_state=hidden[:, None])
        tokens = hidden.new_zeros(len(hidden), 1, dtype=torch.int64)
        self.body.forward = lambda *arguments, **options: answer
        try:
            return self._model(input_ids=tokens, use_cache=False, return_dict=True).logits[:, 0]
        finally:
            del self.body.forward


def _run(module: Any, attend: Attend, **inputs: Tensor) -> Any:
    before = _attend.set(attend)
    try:
        return module(**inputs, use_cache=False, return_dict=True)
    finally:
        _attend.reset(before)


def _family(folder: Path) -> Any:
    return read_json(folder / "config.json").get("model_type")


def _auto_class(folder: Path) -> Any:
    family = str(_family(folder))
    if family in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForCausalLM
    if family in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return transformers.AutoModelForImageTextToText
    if family in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        raise Unsupported("it is an encoder-decoder")
    raise Unsupported(
        f"transformers {transformers.__version__} has no such language model, and a checkpoint's own code is never run"
    )


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
) -> tuple[Tensor, None]:
    """From [sequences, heads, length, width] to [sequences, length, heads, width]."""
    queries, keys, values = (part.transpose(1, 2).flatten(0, 1) for part in (query, key, value))
    attended = _attend.get()(AttentionCall(queries, keys, values, attention_mask, options))
    return attended.to(value.dtype).unflatten(0, (len(query), -1)), None


def _mask(*, mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> Mask:
    return Mask(mask_function, local_size or 0)


transformers.AttentionInterface.register(_NAME, _attention)
transformers.AttentionMaskInterface.register(_NAME, _mask)
