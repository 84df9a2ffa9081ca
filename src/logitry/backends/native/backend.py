"""The Backend protocol on the CPU. A step is two programs, which the workers run with no Python in between."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from logitry.backends.controls import bit_mask
from logitry.backends.native.constants import PANEL, TASK_ROWS, padded
from logitry.backends.native.decoder import Decoder
from logitry.backends.native.encoder import Encoder
from logitry.backends.native.library import load_library
from logitry.backends.native.memory import allocate
from logitry.backends.native.records.batch import Batch, Choice, QuerySet, Token
from logitry.backends.native.records.selection import NOT_PROCESSED, Chunk, Log, Scores, Selector
from logitry.backends.native.settings import choose_settings
from logitry.backends.native.states import states_record
from logitry.backends.native.table import Table
from logitry.backends.native.workers import Phase, Program, Workers
from logitry.backends.protocol import (
    PROGRESS,
    Alternatives,
    Changes,
    Guidance,
    ModelSetup,
    Processing,
    PromptScores,
    Sources,
    StepLog,
)
from logitry.contract.limits import MAX_BANNED_STRING_BYTES, MAX_LOGPROBS
from logitry.contract.options import EngineOptions
from logitry.models.spec import Model


class NativeBackend:
    captured_rows: Sequence[int] = ()

    def __init__(self, setup: ModelSetup, options: EngineOptions, workers: Workers | None = None) -> None:
        """Two models that take turns should share their `workers`, which spin for a while after a step."""
        assert isinstance(setup.model, Model)  # choose_backend sends the others to torch
        self._library = load_library()
        settings = choose_settings(setup.model, setup.max_model_len, options)
        self.num_slots, self.num_states = settings.num_slots, settings.num_states
        self.state_bytes = 4 * setup.model.row_state
        capacity = settings.token_capacity
        states = states_record(self.num_states, capacity)
        self._table = Table(states)
        batch = Batch(
            table=self._table.record,
            states=states,
            set_tokens=settings.set_tokens,
            tokens=Token.array(capacity),
            query_sets=QuerySet.array(capacity),
            choices=Choice.array(capacity),
            first_choice=allocate(capacity + 1, np.int64),
        )
        self._decoder = Decoder(setup.model, setup.weights, settings, self._library, batch)
        if setup.model.encoder:
            self._encoder = Encoder(setup.model, setup.weights, settings, self._library, self._decoder)
        self._forward = Program(self._library, self._decoder.phases)
        self._selections: dict[int, Program] = {}  # by the number of chunks of logits

        size, threads = padded(len(setup.known_tokens)), settings.threads
        max_length = max(settings.max_length, 3 * MAX_BANNED_STRING_BYTES)  # another case of a letter may be longer
        self._logits = allocate((TASK_ROWS, size + 16), np.float32)  # rows that do not share cache sets
        self._wanted = np.ones(size // PANEL, np.uint8)
        self._log_record = Log()
        self._selector = Selector(
            batch=batch,
            log=self._log_record,
            vocabulary=len(setup.known_tokens),
            padded=size,
            known=bit_mask(np.pad(setup.known_tokens, (0, size - len(setup.known_tokens)))),
            wanted=self._wanted,
            logits=self._logits,
            logits_stride=self._logits.shape[1],
            shaped=allocate((threads, size), np.float32),
            weights=allocate((threads, size), np.float32),
            totals=allocate((threads, size // PANEL), np.float32),
            counts=allocate((threads, size), np.int32),
            keys=allocate((threads, size + MAX_LOGPROBS), np.int64),
            key_capacity=size + MAX_LOGPROBS,
            history=allocate((threads, max_length), np.int32),
            lengths=allocate((threads, max_length), np.int32),
            max_length=max_length,
        )
        self._processed = np.zeros((0, size), np.float32)
        self._log_sizes = (0, 0, 0, 0)
        self._selected = 0  # the mark of the last selection
        self._selection(1)  # compiled now, so that no request waits for it
        self.workers = workers or Workers(self._library, threads)

    def encode(self, sources: Sources) -> None:
        self.workers.wait(self._selected)
        self.workers.submit(self._encoder.program_for(sources))

    def update(self, changes: Changes) -> None:
        self.workers.wait(self._selected)  # the engine's thread would help with that step anyway
        if len(groups := changes.groups):
            self._decoder.cover(int((groups["prompt_length"] + groups["own_stride"]).max()))
        self._table.apply(changes)
        self._rows, self._scored = changes.extent.rows, len(changes.first_target) - 1
        if (sizes := (changes.extent.candidates, self._rows, self._scored, len(changes.targets))) != self._log_sizes:
            self._log_sizes = sizes
            self._log = self._new_log(*sizes)

    def forward(self) -> None:
        self.workers.submit(self._forward)

    def select(self, guidance: Guidance | None, processing: Processing | None = None) -> Callable[[], StepLog]:
        if guidance is not None:
            self._table.record.set(**guidance._asdict())
        chunks = -(-(self._rows + self._scored) // TASK_ROWS)
        mark = self._selected = (
            self._select_with(processing, chunks) if processing else self.workers.submit(self._selection(chunks))
        )
        self._scored, log = 0, self._log

        def wait() -> StepLog:
            self.workers.wait(mark)
            return log

        return wait

    def close(self) -> None:
        self.workers.close()

    def _selection(self, chunks: int) -> Program:
        if chunks not in self._selections:
            phases: list[Phase] = [("want_logits", self._selector)]
            for first_row in range(0, chunks * TASK_ROWS, TASK_ROWS):
                phases.append(self._decoder.head(first_row, self._logits, self._wanted))
                phases.append(("select", Chunk(selector=self._selector, first_row=first_row)))
            self._selections[chunks] = Program(self._library, [*phases, ("advance", self._selector)])
        return self._selections[chunks]

    def _select_with(self, processing: Processing, chunks: int) -> int:
        """The other threads select for the other rows while the host works."""
        workers, count = self.workers, len(processing.rows)
        if len(self._processed) < count:
            self._processed = allocate((count, self._processed.shape[1]), np.float32)
        places, is_exposed = np.full(self._rows, NOT_PROCESSED, np.int32), np.zeros(count, bool)
        places[processing.rows] = range(count)
        self._selector.set(places=places, processed=self._processed, is_exposed=is_exposed)
        want, *phases, advance = self._selection(chunks).phases
        workers.submit(self._program(want))
        for head, (_, others) in zip(phases[::2], phases[1::2], strict=True):
            exposed = workers.submit(self._program(head, ("expose", others)))
            workers.submit(self._program(("select", others)))
            workers.wait(exposed)
            for place in np.flatnonzero(is_exposed).tolist():
                processing.apply(processing.rows[place], self._processed[place])
            is_exposed[:] = False
            processed = others.copy().set(for_processed=1)
            workers.wait(workers.submit(self._program(("select", processed))))
        self._selector.set(places=None)
        return workers.submit(self._program(advance))

    def _program(self, *phases: Phase) -> Program:
        """The queue keeps the addresses of the phases' records, so those must outlive the run."""
        return Program(self._library, phases)

    def _new_log(self, candidates: int, rows: int, scored: int, targets: int) -> StepLog:
        def scores(count: int, rows: int) -> tuple[PromptScores, Scores]:
            top = Alternatives(np.zeros((rows, MAX_LOGPROBS), np.int32), np.zeros((rows, MAX_LOGPROBS), np.float32))
            made = PromptScores(np.zeros(count, np.float32), np.zeros(count, np.int32), top)
            return made, Scores(logprobs=made[0], ranks=made[1], top_tokens=top[0], top_logprobs=top[1])

        (chosen, chosen_record), (prompt, prompt_record) = scores(candidates, rows), scores(targets, scored)
        kinds = {"tokens": np.int32, "parents": np.int32, "ended": np.dtype(bool), "progress": PROGRESS}
        arrays: dict[str, Any] = {name: np.zeros(candidates, kind) for name, kind in kinds.items()}
        self._log_record.set(**arrays, scores=chosen_record, prompt=prompt_record)
        return StepLog(**arrays, **chosen._asdict(), prompt=prompt)
