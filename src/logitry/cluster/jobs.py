"""A batch job's lines on Ray Data. The files stay with the driver, so nodes need not share a disk."""

import logging
import os
from collections.abc import Generator, Iterator
from itertools import islice
from typing import cast

import pyarrow as pa
import ray.data
from ray.exceptions import RayError

from logitry.batch.questions import Question
from logitry.batch.records import Line
from logitry.batch.worker import Worker
from logitry.cluster.placement import connected, fitted_reservation, replica_failure, settling_in
from logitry.service.options import BatchOptions

_BLOCK_LINES = 16  # few, because a block's records come back together
_BLOCKS_PER_PART = 1024  # held here at a time, on their way to the object store
_LOADING_SECONDS = 24 * 3600


class BlockWorker:
    def __init__(self, model: str, options: BatchOptions, question: Question | None, folder: str) -> None:
        with settling_in(options, folder) as own:
            self._worker = Worker(model, own, question)

    def __call__(self, block: pa.Table) -> pa.Table:
        # Sorted, because Ray may split a result and fill in lost parts from a second attempt.
        records = sorted(self._worker.answer(Line(**row) for row in block.to_pylist()))
        return pa.table({"record": records})


def answer(
    model: str, options: BatchOptions, question: Question | None, lines: Iterator[Line]
) -> Generator[bytes, None, None]:
    replicas = options.replicas or 1
    # Twice what fills an engine, since a block keeps its place until its last line ends.
    blocks_at_once = 2 * (options.max_num_seqs // _BLOCK_LINES + 1)
    with connected(options.ray_address):
        reservation = fitted_reservation(options, replicas)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().wait_for_min_actors_s = _LOADING_SECONDS  # or the first takes all blocks
        first, *others = _parts(lines)
        answers = (first.union(*others) if others else first).map_batches(
            BlockWorker,
            fn_constructor_args=(model, options, question, os.getcwd()),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                size=replicas,
                max_tasks_in_flight_per_actor=blocks_at_once,
                max_concurrent_calls_per_actor=blocks_at_once,
                enable_true_multi_threading=True,
            ),
            **reservation.actor_options(),
        )
        try:
            for block in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                yield from cast(pa.Table, block)["record"].to_pylist()
        except RayError as error:
            raise replica_failure(str(error)) from None


def _parts(lines: Iterator[Line]) -> Iterator[ray.data.Dataset]:
    blocks = map(pa.Table.from_pylist, iter(lambda: [line._asdict() for line in islice(lines, _BLOCK_LINES)], []))
    while part := list(islice(blocks, _BLOCKS_PER_PART)):
        yield ray.data.from_blocks(part)
