"""A step's second program: the head, the selection and the advance of the rows."""

from typing import Any

import numpy as np

from logitry.backends.native.constants import PANEL, TASK_ROWS, padded
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.stack import NativeStack
from logitry.backends.native.records.selection import NOT_PROCESSED, Chunk, Log, Scores, Selector
from logitry.backends.native.settings import NativeSettings
from logitry.backends.native.workers import Phase, Program, Workers
from logitry.backends.protocol import PROGRESS, Alternatives, Changes, Processing, PromptScores, StepLog
from logitry.contract.arrays import bit_mask
from logitry.contract.limits import MAX_BANNED_STRING_BYTES, MAX_LOGPROBS


class NativeSelection:
    def __init__(self, decoder: NativeStack, known: np.ndarray, settings: NativeSettings, library: Library) -> None:
        self._head, self._library = decoder.head, library
        self._programs: dict[int, Program] = {}  # by the number of chunks of logits
        size, threads = padded(len(known)), settings.threads
        max_length = max(settings.max_length, 3 * MAX_BANNED_STRING_BYTES)  # another case of a letter may be longer
        self._logits = allocate((TASK_ROWS, size + 16), np.float32)  # rows that do not share cache sets
        self._wanted = np.ones(size // PANEL, np.uint8)
        self._log_record = Log()
        self._selector = Selector(
            batch=decoder.batch,
            log=self._log_record,
            vocabulary=len(known),
            padded=size,
            known=bit_mask(np.pad(known, (0, size - len(known)))),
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
        self._processed = self._negatives = np.zeros((0, size), np.float32)
        self._log_sizes = (0, 0, 0, 0)
        self._selection(1)  # compiled now, so that no request waits for it

    def update(self, changes: Changes) -> None:
        self._rows, self._scored = changes.extent.rows, len(changes.first_target) - 1
        if len(self._negatives) < self._rows and changes.groups["partner"].any():
            self._negatives = allocate((self._rows, self._negatives.shape[1]), np.float32)
            self._selector.set(negatives=self._negatives)
        if (sizes := (changes.extent.candidates, self._rows, self._scored, len(changes.targets))) != self._log_sizes:
            self._log_sizes = sizes
            self.log = self._new_log(*sizes)

    def start(self, workers: Workers, processing: Processing | None) -> int:
        """Returns the mark after which `log` has the step's result."""
        chunks, self._scored = -(-(self._rows + self._scored) // TASK_ROWS), 0
        return self._select_with(workers, processing, chunks) if processing else workers.submit(self._selection(chunks))

    def _selection(self, chunks: int) -> Program:
        if chunks not in self._programs:
            phases: list[Phase] = [("want_logits", self._selector)]
            for first_row in range(0, chunks * TASK_ROWS, TASK_ROWS):
                chunk = Chunk(selector=self._selector, first_row=first_row)
                head = self._head.phase(first_row, self._logits, self._wanted)
                phases += [head, ("keep_negatives", chunk), ("select", chunk)]
            self._programs[chunks] = Program(self._library, [*phases, ("advance", self._selector)])
        return self._programs[chunks]

    def _select_with(self, workers: Workers, processing: Processing, chunks: int) -> int:
        """The other threads select for the other rows while the host works."""
        count = len(processing.rows)
        if len(self._processed) < count:
            self._processed = allocate((count, self._processed.shape[1]), np.float32)
        places, is_exposed = np.full(self._rows, NOT_PROCESSED, np.int32), np.zeros(count, bool)
        places[processing.rows] = range(count)
        self._selector.set(places=places, processed=self._processed, is_exposed=is_exposed)
        want, *phases, advance = self._selection(chunks).phases
        workers.submit(self._program(want))
        for head, negatives, (_, others) in zip(phases[::3], phases[1::3], phases[2::3], strict=True):
            exposed = workers.submit(self._program(head, negatives, ("expose", others)))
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
