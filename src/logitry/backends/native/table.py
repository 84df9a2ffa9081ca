"""The table of rows, in arrays that grow, and the record through which the kernels see it."""

from weakref import WeakKeyDictionary

import numpy as np

from logitry.backends.controls import Controls
from logitry.backends.native.controls import packed_controls
from logitry.backends.native.records.batch import ControlsRecord, TableRecord
from logitry.backends.native.records.states import States
from logitry.backends.protocol import GROUP, Changes

_PACKED_CONTROLS = np.dtype((np.void, 8 * len(ControlsRecord.layout())))
_BY_ROW = {"groups": GROUP, "controls": _PACKED_CONTROLS, "kept": np.int64, "locks": np.int64}
_BY_ROW |= {"sums": np.float32, "nodes": np.int32, "stop_states": np.int32, "reads": np.int32, "writes": np.int32}
# The arrays by what their length is, in the order of Extent.
_ARRAYS = _BY_ROW, {"keys": np.int64}, dict.fromkeys(["tokens", "slots", "spare"], np.int32)


class Table:
    def __init__(self, states: States) -> None:
        self.record, self._states = TableRecord(), states
        self._arrays = {name: np.zeros(0, dtype) for kinds in _ARRAYS for name, dtype in kinds.items()}
        self._capacities = [0] * len(_ARRAYS)
        self._packed: WeakKeyDictionary[Controls, bytes] = WeakKeyDictionary()
        self._in_use: dict[int, Controls] = {}  # by row, since the packed ones point into their arrays

    def apply(self, changes: Changes) -> None:
        """No step may be reading the table."""
        for index, size in enumerate(changes.extent):
            if size > self._capacities[index]:
                self._grow(index, 2 * size)
        arrays, first_rows, spans = self._arrays, changes.groups["first_row"], changes.spans.copy()
        arrays["groups"]["live"][changes.retired] = 0
        for row in changes.retired.tolist():
            self._in_use.pop(row, None)
        if len(first_rows):
            self._place(changes)
        places, tokens, slots = changes.writes
        arrays["tokens"][places], arrays["slots"][places] = tokens, slots
        spans["group"] = first_rows[spans["group"]]
        self.record.set(row_count=changes.extent.rows, spans=spans, span_count=len(spans))
        self.record.set(targets=changes.targets, first_target=changes.first_target)

    def _place(self, changes: Changes) -> None:
        arrays, first_rows, rows = self._arrays, changes.groups["first_row"], changes.rows
        for controls in changes.controls:
            if controls not in self._packed:
                self._packed[controls] = packed_controls(controls)
        self._in_use.update(zip(first_rows.tolist(), changes.controls, strict=True))
        packed = b"".join(map(self._packed.__getitem__, changes.controls))
        arrays["groups"][first_rows], arrays["controls"][first_rows] = (
            changes.groups,
            np.frombuffer(packed, _PACKED_CONTROLS),
        )
        for name in "sums", "nodes", "stop_states":
            arrays[name][rows] = getattr(changes, name)
        if changes.states:
            arrays["reads"][rows], arrays["writes"][rows] = changes.states.reads, changes.states.writes
            self._states.set(spans=changes.states.spans)

    def _grow(self, index: int, capacity: int) -> None:
        self._capacities[index] = capacity
        for name, dtype in _ARRAYS[index].items():
            old, self._arrays[name] = self._arrays[name], np.zeros(capacity, dtype)
            self._arrays[name][: len(old)] = old
            (self._states if name in ("reads", "writes") else self.record).set(**{name: self._arrays[name]})
