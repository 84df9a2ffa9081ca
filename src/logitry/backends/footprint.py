"""The memory that a model needs, from its config alone. The backends' padding is not counted."""

import math
from dataclasses import replace
from typing import NamedTuple

from logitry.backends.choice import choose_backend
from logitry.contract.errors import LogitryError
from logitry.contract.options import EngineOptions
from logitry.models.borrowed import BorrowedModel
from logitry.models.files.gguf_blocks import BLOCK_TYPES
from logitry.models.files.weights import CODINGS, FLOAT_TYPES, stored_bytes
from logitry.models.spec import CacheSizes, Embedding, Model, NgramTable, Tensor, find_all
from logitry.resources.machine import free_memory


class Footprint(NamedTuple):
    weights: int  # bytes
    caches: CacheSizes  # likewise
    free: int  # on the device


def footprint(model: Model | BorrowedModel, options: EngineOptions) -> Footprint:
    backend, device = choose_backend(model, options)
    if backend == "torch":
        from logitry.backends.torch.devices import free_bytes, usable_device, weights_dtype

        found = usable_device(device)
        item, free = weights_dtype(options, found).itemsize, free_bytes(found)
    else:
        item, free = 4 if options.dtype == "float32" else 2, free_memory()
    weights = weight_bytes(model, item, options, backend) if isinstance(model, Model) else model.parameters * item
    full, sliding, recurrent, window = model.cache_sizes(options.max_model_len or model.max_positions)
    if isinstance(model, Model) and options.kv_cache_dtype == "int8":  # which is for attention's keys and values alone
        stack = model.stacks[-1]
        others = sum(op.channels for op in stack.convolutions) + sum(each.channels for each in stack.indexers)
        full, item = full + (item - 1) * others, 1
    return Footprint(weights, CacheSizes(full * item, sliding * item, 4 * recurrent, window), free)


def weight_bytes(model: Model, item: int, options: EngineOptions, backend: str) -> int:
    """`item` is the size of a float."""
    held = _held(model)
    blocks = _in_blocks(held)
    packed = sum(_held_bytes(kind, shape, backend) for kind, shape in blocks.values())
    floats = {tensor.name: math.prod(tensor.stored_shape) for tensor in held if tensor.name not in blocks}
    if not options.quantization:
        return packed + sum(floats.values()) * item
    # The tables stay as they are, and a tied head becomes a matrix of its own.
    tables = sum(floats.get(name, 0) for name in {each.table.name for each in find_all(Embedding, model)})
    tied_head = floats.get(model.head.weight.name, 0) if model.is_tied else 0
    in_bytes = sum(floats.values()) - tables + tied_head
    return packed + tables * item + (in_bytes if backend == "native" else _held_bytes("Q8_0", (in_bytes,), backend))


def _held(model: Model) -> list[Tensor]:
    """All but n-gram tables, whose rows are read from their files as they are needed."""
    mapped = {shard.name for table in find_all(NgramTable, model) for shard in table.shards}
    return [tensor for tensor in find_all(Tensor, model) if tensor.name not in mapped]


def _in_blocks(tensors: list[Tensor]) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type and shape of each quantised tensor."""
    return {
        each.name: (kind, each.stored_shape)
        for each in tensors
        if (kind := each.stored_type) and kind not in FLOAT_TYPES
    }


def _held_bytes(stored_type: str, shape: tuple[int, ...], backend: str) -> int:
    kind = stored_type if stored_type in CODINGS else "Q8_0"
    if backend == "torch" and kind in BLOCK_TYPES:
        return BLOCK_TYPES[kind].split_bytes(math.prod(shape))
    return stored_bytes(kind, shape)


def widening_notes(model: Model | BorrowedModel, options: EngineOptions) -> list[str]:
    if not isinstance(model, Model):
        return []
    if not (widened := [(kind, shape) for kind, shape in _in_blocks(_held(model)).values() if kind not in CODINGS]):
        return []
    stored = sum(stored_bytes(kind, shape) for kind, shape in widened)
    held = sum(stored_bytes("Q8_0", shape) for _, shape in widened)
    return [
        f"There is no kernel for {', '.join(sorted(dict(widened)))}, so those weights are widened to 8 bits: they take "
        f"{in_units(held)} instead of {in_units(stored)}, and one row decodes more slowly than from a 4-bit file."
    ]


def refuse_unless_it_fits(model: Model | BorrowedModel, options: EngineOptions) -> None:
    """A vision stack does not count, since it may never be loaded."""
    model = replace(model, vision=None) if isinstance(model, Model) else model
    needed, *_, free = footprint(model, options)
    if needed <= free:
        return
    remedies = {"dtype='bfloat16'": replace(options, dtype="bfloat16")}
    if isinstance(model, Model):
        remedies["quantization='int8'"] = replace(options, dtype="bfloat16", quantization="int8")
    sizes = {name: footprint(model, changed).weights for name, changed in remedies.items()}
    advice = "".join(f"With {name} they take {in_units(size)}. " for name, size in sizes.items() if size <= free)
    raise LogitryError(
        f"the model's weights take {in_units(needed)}, and {in_units(free)} of memory is free. {advice}"
        "More memory or a smaller model would help."
    )


def in_units(size: int) -> str:
    unit, name = next((pair for pair in ((2**30, "GiB"), (2**20, "MiB")) if size >= pair[0]), (2**10, "KiB"))
    return f"{size / unit:.1f} {name}"
