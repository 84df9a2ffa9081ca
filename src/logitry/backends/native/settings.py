"""From the engine's options and the machine to the sizes of things."""

from dataclasses import dataclass

import psutil

from logitry.backends.footprint import footprint, state_count
from logitry.backends.native.constants import BFLOAT16, FLOAT32, QUERY_ROWS
from logitry.backends.native.kv_cache import store_bytes
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions
from logitry.models.spec import Model
from logitry.resources.machine import usable_cores

_KV_SHARE = 0.25  # of the memory that the weights and any recurrent states leave free


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int
    weight_format: str
    dtype: str  # of what is not quantised: the KV cache, the embeddings and the routers
    encoding: int  # the same, for the kernels
    max_length: int
    num_slots: int
    num_states: int
    token_capacity: int  # the most tokens in a step
    set_tokens: int  # the most in a QuerySet


def choose_settings(model: Model, max_model_len: int, options: EngineOptions) -> Settings:
    dtype, encoding = ("float32", FLOAT32) if options.dtype == "float32" else ("bfloat16", BFLOAT16)
    slot_bytes, total = sum(store_bytes(model.decoder, encoding).values()), psutil.virtual_memory().total
    weight_bytes, _, state_bytes, free = footprint(model, options)
    num_states = state_count(state_bytes, free - weight_bytes, options)
    if (beside_states := total - num_states * state_bytes) < 0:
        message = f"recurrent_states exceeds this machine's memory, which could hold {total // state_bytes} at most"
        raise InvalidRequest(message, "recurrent_states")
    if (options.kv_cache_tokens or 0) > (most := beside_states // slot_bytes):
        message = f"kv_cache_tokens exceeds this machine's memory, which could hold {most} at most"
        raise InvalidRequest(message, "kv_cache_tokens")
    affordable = int(_KV_SHARE * (free - weight_bytes - num_states * state_bytes)) // slot_bytes
    num_slots = options.kv_cache_tokens or min(max(affordable, 1024), 2**31 - 1)
    return Settings(
        threads=options.threads or usable_cores(),
        weight_format=options.quantization or dtype,
        dtype=dtype,
        encoding=encoding,
        max_length=min(max_model_len, num_slots),
        num_slots=num_slots,
        num_states=num_states,
        token_capacity=min(options.max_num_batched_tokens, num_slots) + options.max_num_seqs,
        set_tokens=max(QUERY_ROWS // max(op.heads // op.kv_heads for op in model.decoder.attentions), 1),
    )
