"""How a device's free memory is divided between the KV cache, a step's working space and a vision stack."""

from dataclasses import replace
from typing import NamedTuple

import torch

from logitry.backends.capacity import SlidingCapacity, divide_slots, feature_slots, overrun
from logitry.backends.footprint import weight_bytes
from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.devices import free_bytes, has_own_memory
from logitry.backends.torch.memory import padded_vocabulary
from logitry.contract.options import EngineOptions
from logitry.models.spec import Model

_DEVICE_SHARE, _HOST_SHARE = 0.9, 0.5  # of the free memory, for the cache and the working space. The rest is a margin
_BYTES_PER_LOGIT = 32  # a step's few copies of its logits, once in the graphs' pool and once outside
_BYTES_PER_BUCKET = 32 << 20  # the driver's part of two graphs, and their share of the activations in the pool
_FEWEST_SLOTS = 2048  # that a vision stack must leave


class Sizing(NamedTuple):
    slots: int
    sliding: SlidingCapacity | None
    has_room_for_vision: bool


def choose_sizes(
    setup: ModelSetup, options: EngineOptions, device: torch.device, dtype: torch.dtype, buckets: int
) -> Sizing:
    model, is_host, free = setup.model, not has_own_memory(device), free_bytes(device)
    usable = free * (_HOST_SHARE if is_host else _DEVICE_SHARE)
    logits = options.max_num_seqs * padded_vocabulary(model.vocab_size)
    room = usable - min(logits * _BYTES_PER_LOGIT + buckets * _BYTES_PER_BUCKET, usable / 2)
    sizes = model.cache_sizes(setup.max_model_len)
    slot_bytes = (sizes.full + sizes.sliding) * dtype.itemsize

    # A vision stack may never load, so it gets half of the margin first, and the cache gives up only what that lacks.
    lacking = 0 if is_host else max(_vision_bytes(setup, options, dtype) - (free - usable) / 2, 0)
    has_room_for_vision = bool(options.kv_cache_tokens) or not lacking or room - lacking >= _FEWEST_SLOTS * slot_bytes
    affordable = int(room - lacking if has_room_for_vision else room) // slot_bytes

    most = options.max_num_seqs * setup.max_model_len
    if isinstance(model, Model) and (frames := model.features):
        on_host = feature_slots(frames, setup.max_model_len)
        most = on_host if is_host else feature_slots(frames, setup.max_model_len, options.max_num_seqs)
    return Sizing(*divide_slots(sizes, affordable, most, options, overrun(model)), has_room_for_vision)


def _vision_bytes(setup: ModelSetup, options: EngineOptions, dtype: torch.dtype) -> int:
    if not isinstance(setup.model, Model) or not setup.model.vision:
        return 0
    models = setup.model, replace(setup.model, vision=None)
    seeing, blind = (weight_bytes(model, dtype.itemsize, options, "torch") for model in models)
    return seeing - blind
