"""From the engine's options and the machine to the sizes of things."""

from dataclasses import dataclass

import psutil

from logitry.backends.footprint import footprint
from logitry.backends.native.constants import BFLOAT16, FLOAT32, QUERY_ROWS
from logitry.backends.native.kv_cache import store_bytes
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions
from logitry.models.spec import Model
from logitry.resources.machine import usable_cores

_KV_SHARE = 0.25  # of the memory that the weights leave free


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int
    weight_format: str
    dtype: str  # of what is not quantised: the KV cache, the embeddings and the routers
    encoding: int  # the same, for the kernels
    max_length: int
    num_slots: int
    token_capacity: int  # the most tokens in a step
    set_tokens: int  # the most in a QuerySet


def choose_settings(model: Model, max_model_len: int, options: EngineOptions) -> Settings:
    dtype, encoding = ("float32", FLOAT32) if options.dtype == "float32" else ("bfloat16", BFLOAT16)
    slot_bytes, total = sum(store_bytes(model.decoder, encoding).values()), psutil.virtual_memory().total
    if options.kv_cache_tokens is not None and options.kv_cache_tokens * slot_bytes > total:
        message = f"kv_cache_tokens exceeds this machine's memory, which could hold {total // slot_bytes} at most"
        raise InvalidRequest(message, "kv_cache_tokens")
    weight_bytes, _, free = footprint(model, options)
    affordable = int(_KV_SHARE * (free - weight_bytes)) // slot_bytes
    num_slots = options.kv_cache_tokens or min(max(affordable, 1024), 2**31 - 1)
    return Settings(
        threads=options.threads or usable_cores(),
        weight_format=options.quantization or dtype,
        dtype=dtype,
        encoding=encoding,
        max_length=min(max_model_len, num_slots),
        num_slots=num_slots,
        token_capacity=min(options.max_num_batched_tokens, num_slots) + options.max_num_seqs,
        set_tokens=max(QUERY_ROWS // max(op.heads // op.kv_heads for op in model.decoder.attentions), 1),
    )
