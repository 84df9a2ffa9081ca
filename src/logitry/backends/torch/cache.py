"""The KV cache: how many slots it has, and each layer's part of it."""

import torch

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.devices import free_bytes, has_own_memory
from logitry.backends.torch.memory import padded_vocabulary
from logitry.backends.torch.operands import HeadLayout, Store
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions

_BYTES_PER_LOGIT = 32  # a step's few copies of its logits, once in the graphs' pool and once outside
_BYTES_PER_BUCKET = 32 << 20  # the driver's part of two graphs, and their share of the activations in the pool


def allocate_cache(
    layouts: dict[int, HeadLayout],
    setup: ModelSetup,
    options: EngineOptions,
    device: torch.device,
    dtype: torch.dtype,
    buckets: int,
) -> tuple[int, dict[int, Store]]:
    """The number of slots, and stores that have one more, for idle queries to write to."""
    shapes = [(each.kv_heads, width) for each in layouts.values() for width in (each.key_width, each.value_width)]
    sizes = [heads * width for heads, width in shapes]
    slot_bytes = sum(sizes) * dtype.itemsize
    slots = options.kv_cache_tokens or _default_slots(slot_bytes, setup, options, device, buckets)
    try:
        whole = torch.empty((slots + 1) * sum(sizes), dtype=dtype, device=device)
    except RuntimeError:
        message = f"kv_cache_tokens ({slots}) needs {slots * slot_bytes / 2**30:.1f} GiB, more than {device} has"
        raise InvalidRequest(message, "kv_cache_tokens") from None
    flat = whole.split([(slots + 1) * size for size in sizes])
    parts = [part.view(slots + 1, *shape) for part, shape in zip(flat, shapes, strict=True)]
    return slots, dict(zip(layouts, map(Store, parts[::2], parts[1::2]), strict=True))


def _default_slots(
    slot_bytes: int, setup: ModelSetup, options: EngineOptions, device: torch.device, buckets: int
) -> int:
    free = free_bytes(device) * (0.9 if has_own_memory(device) else 0.5)
    logits = options.max_num_seqs * padded_vocabulary(setup.model.vocab_size)
    working = min(logits * _BYTES_PER_LOGIT + buckets * _BYTES_PER_BUCKET, free / 2)
    return min(int(free - working) // slot_bytes, options.max_num_seqs * setup.max_model_len)
