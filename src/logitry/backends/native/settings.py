"""From the engine's options and the machine to the sizes of things."""

from dataclasses import dataclass

import psutil

from logitry.backends.native.packing import GROUP_BYTES, padded
from logitry.backends.native.records import BFLOAT16, FLOAT32, INT8, QUERY_ROWS, STRIP
from logitry.backends.protocol import ModelSetup
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions
from logitry.models.architecture import Architecture
from logitry.resources.machine import free_memory, usable_cores

_KV_SHARE = 0.25  # of the memory that the weights leave free


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int
    precision: int
    cache_precision: int
    max_length: int
    num_slots: int
    slot_bytes: int
    weight_bytes: int
    token_capacity: int  # the most tokens in a step
    block_tokens: int


def choose_settings(setup: ModelSetup, options: EngineOptions) -> Settings:
    shape = setup.checkpoint.architecture
    cache_precision = FLOAT32 if options.dtype == "float32" else BFLOAT16
    precision = INT8 if options.quantization else cache_precision
    weight_bytes = _padded_weights(shape) // (STRIP * STRIP) * GROUP_BYTES[precision]
    slot_bytes = shape.layers * shape.kv_heads * 2 * padded(shape.head_width) * (4 if cache_precision == FLOAT32 else 2)
    memory = psutil.virtual_memory()
    if options.kv_cache_tokens is not None and options.kv_cache_tokens * slot_bytes > memory.total:
        message = (
            f"kv_cache_tokens exceeds this machine's memory, which could hold {memory.total // slot_bytes} at most"
        )
        raise InvalidRequest(message, "kv_cache_tokens")
    affordable = int(_KV_SHARE * (free_memory() - weight_bytes)) // slot_bytes
    num_slots = options.kv_cache_tokens or min(max(affordable, 1024), 2**31 - 1)
    return Settings(
        threads=options.threads or usable_cores(),
        precision=precision,
        cache_precision=cache_precision,
        max_length=min(setup.max_model_len, num_slots),
        num_slots=num_slots,
        slot_bytes=slot_bytes,
        weight_bytes=weight_bytes,
        token_capacity=min(options.max_num_batched_tokens, num_slots) + options.max_num_seqs,
        block_tokens=max(QUERY_ROWS // (shape.heads // shape.kv_heads), 1),
    )


def _padded_weights(shape: Architecture) -> int:
    attention = 2 * (shape.heads + shape.kv_heads) * padded(shape.head_width)
    mlp = (3 if shape.mlp == "gated_silu" else 2) * padded(shape.inner_width)
    return padded(shape.width) * (shape.layers * (attention + mlp) + padded(shape.vocab_size))
