"""Which call's turn it is to start a group, and which must give one up."""

from collections import OrderedDict
from itertools import islice

from logitry.engine.group import Call, Group

_LARGER = 8  # times as many rows as another call, beyond which a call makes room for that one


class Turns:
    def __init__(self) -> None:
        self._by_age: OrderedDict[Call, int] = OrderedDict()  # those with groups that wait or run
        self._waiting: OrderedDict[Call, None] = OrderedDict()  # the next in turn first
        self.running: dict[Call, None] = {}
        self._calls = 0

    @property
    def has_work(self) -> bool:
        return bool(self._by_age)

    @property
    def are_several(self) -> bool:
        return len(self._by_age) > 1

    def note(self, call: Call) -> None:
        """After any change of its groups."""
        if call not in self._by_age:
            self._by_age[call] = self._calls = self._calls + 1
        for members, belongs in (self._waiting, call.waiting), (self.running, call.running):
            if belongs:
                members.setdefault(call)
            else:
                members.pop(call, None)
        if not (call.waiting or call.running):
            del self._by_age[call]

    def next(self, passed_over: int) -> Call | None:
        return next(islice(self._waiting, passed_over, None), None)

    def latest(self, count: int) -> list[Call]:
        """The last in line."""
        return list(islice(reversed(self._waiting), count))

    def end_turn(self, call: Call) -> None:
        if call in self._waiting:
            self._waiting.move_to_end(call)

    def is_owed(self, call: Call) -> bool:
        """The oldest call may take whatever it needs to run one group, so that nothing starves."""
        return not call.running and call is next(iter(self._by_age))

    def victim(self) -> Group:
        """The youngest group of the call with the most rows. The oldest call's first group goes last of all."""
        oldest = min(self.running, key=self._by_age.__getitem__)
        calls = [call for call in self.running if call is not oldest or len(call.running) > 1] or [oldest]
        return next(reversed(max(calls, key=lambda call: (call.rows, self._by_age[call])).running))

    def victim_for(self, call: Call) -> Group | None:
        """One that makes room for this call's next group, if another call has far more than its share."""
        others = [other for other in self.running if len(other.running) > 1 and other is not call]
        largest = max(others, key=lambda other: other.rows, default=None)
        if largest is None or largest.rows < _LARGER * call.rows or largest.rows <= call.waiting[0].width:
            return None
        return next(reversed(largest.running))
