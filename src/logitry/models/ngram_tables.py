"""What the weight files say of an n-gram table, beyond config.json: its hash's constants, its shards and its scale."""

import itertools
from dataclasses import replace

from logitry.contract.errors import LogitryError
from logitry.models.files.safetensors import StoredWeights
from logitry.models.files.weights import read_floats
from logitry.models.spec import Model, NgramInput, NgramTable, Tensor, find_all, replace_all

_ROWS = "ngram_embedding"


def shard_name(path: str, number: int) -> str:
    return f"{path}.{_ROWS}.shard_{number}.weight"


def largest_multiplier(vocab_size: int) -> int:
    """No token's product with it overflows."""
    return (2**63 - 1) // vocab_size


def as_stored(model: Model, weights: StoredWeights) -> Model:
    if not any(find_all(NgramInput, model.decoder.blocks)):  # which spares other models the copy
        return model
    blocks = replace_all(NgramInput, model.decoder.blocks, lambda op: _as_stored(op, weights, model.vocab_size))
    return model.with_decoder(blocks=blocks)


def _as_stored(op: NgramInput, weights: StoredWeights, vocab_size: int) -> NgramInput:
    path = op.table.shards[0].name.partition(f".{_ROWS}.")[0]
    table = _with_stored_hash(op.table, path, weights, vocab_size)
    if (whole := f"{path}.{_ROWS}.weight") in weights:
        table = replace(table, shards=(Tensor(whole, (table.rows, table.head_width)),))
    if (name := f"{path}.{_ROWS}.weight_scale") not in weights:
        return replace(op, table=table)
    # An FP8 table has one scale. The projections that read its rows apply that, so the rows can stay in the file.
    weights.check({name: (1,)})
    scale = read_floats(weights, Tensor(name, (1,))).item()
    for shard in table.shards:
        weights.leave_unscaled(shard.name)
    return replace(op, table=table, key=replace(op.key, scale=scale), value=replace(op.value, scale=scale))


def _with_stored_hash(table: NgramTable, path: str, weights: StoredWeights, vocab_size: int) -> NgramTable:
    """The rows were trained under the stored constants. config.json only says how to make some for a new model."""
    multipliers = weights.integers(f"{path}.layer_multipliers") or table.multipliers
    sizes = weights.integers(f"{path}.ngram_heads_vocab_sizes") or table.sizes
    firsts = 0, *itertools.accumulate(sizes[:-1])
    fits = {
        "layer_multipliers": len(multipliers) == len(table.multipliers)
        and all(0 <= each <= largest_multiplier(vocab_size) for each in multipliers),
        "ngram_heads_vocab_sizes": len(sizes) == len(table.sizes) and min(sizes) > 0 and sum(sizes) <= table.rows,
        "ngram_heads_offsets": weights.integers(f"{path}.ngram_heads_offsets") in ((), firsts),
    }
    for name in (name for name, does_fit in fits.items() if not does_fit):
        raise LogitryError(f"the weight {path}.{name} does not fit the n-gram table that config.json implies")
    return replace(table, multipliers=multipliers, sizes=sizes)
