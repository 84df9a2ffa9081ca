"""The memory that a model needs, from its config alone. The backends' padding is not counted."""

import math
from dataclasses import replace
from typing import NamedTuple

from logitry.backends.choice import choose_backend
from logitry.contract.errors import LogitryError
from logitry.contract.options import EngineOptions
from logitry.models.borrowed import BorrowedModel
from logitry.models.spec import Embedding, Model, find_all
from logitry.resources.machine import free_memory

_STATE_SHARE = 0.25  # of the memory that the weights leave free
_FEWEST_STATES = 8


class Footprint(NamedTuple):
    weights: int  # bytes
    per_token: int  # of the KV cache
    per_row: int  # of recurrent state
    free: int  # on the device


def footprint(model: Model | BorrowedModel, options: EngineOptions) -> Footprint:
    backend, device = choose_backend(model, options)
    if backend == "torch":
        from logitry.backends.torch.devices import free_bytes, usable_device, weights_dtype

        found = usable_device(device)
        item, free = weights_dtype(options, found).itemsize, free_bytes(found)
    else:
        item, free = 4 if options.dtype == "float32" else 2, free_memory()
    weights = model.parameters * item
    if options.quantization and isinstance(model, Model):
        # The tables stay as they are, and a tied head becomes a matrix of its own.
        tables = sum(math.prod(table.shape) for table in {each.table for each in find_all(Embedding, model)})
        tied_head = math.prod(model.head.weight.shape) if model.is_tied else 0
        weights = tables * item + model.parameters - tables + tied_head
    return Footprint(weights, model.token_state * item, 4 * model.row_state, free)


def state_count(state_bytes: int, spare_bytes: int, options: EngineOptions) -> int:
    """How many recurrent states to hold. A row may need one for its prompt too, and snapshots take what is left."""
    if not state_bytes:
        return 0
    affordable = int(_STATE_SHARE * spare_bytes) // state_bytes
    return options.recurrent_states or max(min(affordable, 2 * options.max_num_seqs), _FEWEST_STATES)


def refuse_unless_it_fits(model: Model | BorrowedModel, options: EngineOptions) -> None:
    needed, *_, free = footprint(model, options)
    if needed <= free:
        return
    remedies = {"dtype='bfloat16'": replace(options, dtype="bfloat16")}
    if choose_backend(model, options)[0] == "native":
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
