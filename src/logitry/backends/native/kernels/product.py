"""Matrix products with packed weights.

A task reads its weights as one stream of chunks. While the tiles of rows pass over a chunk, they share out the
prefetching of the next one, so that memory and arithmetic overlap at any number of rows.
"""

from logitry.backends.native.kernels.endings import finish, prefetch_targets
from logitry.backends.native.kernels.language import LANES, as_floats, call_tile, kernel, prefetch
from logitry.backends.native.memory import Bytes
from logitry.backends.native.records import BLOCK_ROWS, COUNT_TASKS, STRIP, TILE_ROWS, Model, Product

_STREAMING_TILES = 3  # up to this many, each must prefetch more than a line a step
_CHUNKS_JOINED = 3  # for more tiles than that, whose sums would otherwise be stored and loaded too often


@kernel
def tile_for(model: Model, precision: int, streaming: bool, rows: int) -> int:
    return model.tiles[(2 * precision + streaming) * TILE_ROWS + rows - 1]


@kernel
def _multiply_unit(product: Product, unit: int, first_row: int, end_row: int, then: Bytes, thread: int) -> None:
    model, depth, rows = product.model, product.depth, end_row - first_row
    precision, columns = model.precision, product.unit_strips * STRIP
    inputs = product.source + (product.first_row + first_row) * product.source_stride
    outputs = as_floats(model.scratch + thread * model.scratch_bytes)
    weights = product.weights + unit * product.unit_strips * depth * product.group_bytes
    for column in range(unit * columns, (unit + 1) * columns if product.scales else 0, LANES):
        prefetch(product.scales + column)
    tiles = -(-rows // TILE_ROWS)
    height, taller = divmod(rows, tiles)
    streaming = tiles <= _STREAMING_TILES
    chunk_depth = product.chunk_depth if streaming else min(_CHUNKS_JOINED * product.chunk_depth, depth)
    share = -(-chunk_depth * product.group_bytes // tiles)
    for strip in range(product.unit_strips):
        for start in range(0, depth, chunk_depth):
            groups = min(chunk_depth, depth - start)
            following = weights + groups * product.group_bytes
            is_last = strip == product.unit_strips - 1 and start + groups == depth
            row = 0
            for tile in range(tiles):
                count = height + (tile < taller)
                if is_last:
                    prefetch_targets(product, unit, first_row + row, first_row + row + count)
                call_tile(
                    tile_for(model, precision, streaming and rows > model.lightly_prefetched_rows, count),
                    inputs + (row * product.source_stride + start * model.input_bytes),
                    product.source_stride,
                    weights,
                    groups * STRIP,
                    outputs + (row * columns + strip * STRIP),
                    4 * columns,
                    start,
                    (then if is_last else following) + tile * share,
                    share,
                )
                row += count
            weights = following
    finish(product, unit, first_row, end_row, outputs)


@kernel
def multiply(product: Product, task: int, thread: int) -> int:
    rows = min(product.rows[0] - product.first_row, product.most_rows)
    threads, units = product.model.threads, product.units
    if rows <= 0:
        return 0
    unit_bytes, tiles = product.unit_strips * product.depth * product.group_bytes, -(-rows // TILE_ROWS)
    if rows > BLOCK_ROWS:  # a thread keeps a block of rows, and takes all the weights past it
        parts = -(-rows // BLOCK_ROWS)
        parts += -parts % min(threads, parts)
        if task == COUNT_TASKS:
            return parts * units
        part, unit = divmod(task, units)
        then = product.weights + (unit + 1) * unit_bytes if unit + 1 < units else product.then
    else:  # a thread takes its share of the units whole, then some rows of one that is left over
        whole, left_over = divmod(units, threads)
        home_tasks = whole + (left_over > 0)
        if task == COUNT_TASKS:
            return threads * home_tasks
        home, index = divmod(task, home_tasks)
        splits = min(threads // max(left_over, 1), tiles)
        extra = threads * whole + home // splits
        unit, part, parts = (home * whole + index, 0, 1) if index < whole else (extra, home % splits, splits)
        then = product.then + home * product.then_home_bytes
        if index + 1 < whole:
            then = product.weights + (unit + 1) * unit_bytes
        elif index < whole and extra < units:
            then = product.weights + extra * unit_bytes
    if unit < units and (not product.wanted or product.wanted[unit]):
        first_row, end_row = part * tiles // parts * TILE_ROWS, min((part + 1) * tiles // parts * TILE_ROWS, rows)
        _multiply_unit(product, unit, first_row, end_row, then, thread)
    return 0
