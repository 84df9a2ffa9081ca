"""The rules for objects: the listed keys in order, then the others.

Conditions leave many shapes with the same keys. They are written together, with one rule for each set of shapes that
the members so far can leave, or the parser would have to follow them all at once.
"""

from collections import defaultdict
from typing import NamedTuple

from logitry.constraints.schema.algebra import all_of, complement, value_at
from logitry.constraints.schema.distinct import partitions
from logitry.constraints.schema.lark import Alternative, Alternatives, repeated
from logitry.constraints.schema.shapes import ANY, NOTHING, Node, Object, Rule, String
from logitry.constraints.schema.values import ValueWriter

_MOST_COUNTED = 32  # listed keys, where each count of them needs a rule of its own
_MOST_REGIONS = 64  # sets of keys that patterns tell apart


class _Family:
    """Shapes that declare the same keys in the same order."""

    def __init__(self, shapes: list[Object]) -> None:
        self.shapes = shapes
        self.names = list(dict.fromkeys([*(shapes[0].declared or ()), *(n for each in shapes for n in each.members)]))
        # Past this count of members, one more makes no difference.
        self.horizon = max(1, *(each.least for each in shapes), *map(self._limit_to_count, shapes))

    def _limit_to_count(self, shape: Object) -> int:
        return 0 if shape.most is None or shape.most >= len(self.names) > _MOST_COUNTED else shape.most


class _State(NamedTuple):
    family: _Family
    alive: tuple[int, ...]  # the shapes that the members so far fit
    place: int = 0  # among the family's names
    written: int = 0


class _Others(NamedTuple):
    """The members whose keys are not listed."""

    rules: tuple[Rule, ...]
    listed: frozenset[str]


class Objects:
    def __init__(self, writer: ValueWriter) -> None:
        self._writer, self._rule = writer, writer.grammar.rule

    def alternatives(self, shapes: list[Object]) -> Alternatives:
        marks = self._writer.marks
        by_order = defaultdict(list)
        for shape in shapes:
            by_order[shape.declared].append(shape)
        for family in by_order.values():
            filled = self._rule(self._from, _State(_Family(family), tuple(range(len(family)))))
            yield f"{marks.open_object} {filled}"
            if any(not (shape.required or shape.least) for shape in family):
                yield Alternative(f"{marks.open_object} {marks.close_object}", filled=filled)

    def _from(self, state: _State) -> Alternatives:
        """The rest of an object that has at least one member."""
        family, alive, place, written = state
        if place == len(family.names):
            for number in alive:
                yield from self._endings(family.shapes[number], family, written)
            return
        name, marks = family.names[place], self._writer.marks
        by_value = defaultdict(list)
        for number in alive:
            if (shape := family.shapes[number]).most != written:
                by_value[value_at(shape, name)].append(number)
        by_value.pop(NOTHING, None)
        key = f"{marks.comma} " * bool(written) + self._writer.key(name)
        for value, fitting in by_value.items():
            rest = self._rule(self._from, _State(family, tuple(fitting), place + 1, min(written + 1, family.horizon)))
            yield f"{key} {marks.colon} {self._writer.value(value)} {rest}"
        if without := tuple(number for number in alive if name not in family.shapes[number].required):
            yield self._rule(self._from, _State(family, without, place + 1, written))

    def _endings(self, shape: Object, family: _Family, written: int) -> Alternatives:
        counted = written if written < family.horizon or shape.most == written else max(written, len(family.names))
        most = None if shape.most is None else max(0, shape.most - counted)
        others = _Others(shape.rules, frozenset(family.names))
        yield self._rule(self._others, others, bool(written), max(shape.least - written, int(not written)), most)

    def _others(self, others: _Others, started: bool, least: int, most: int | None) -> Alternatives:
        """From `least` to `most` members whose keys are not listed, and the closing brace."""
        marks, member = self._writer.marks, self._rule(self._members, others, ANY)
        if most is not None and least > most:
            return
        if least > 1:  # a key may repeat, and then counts once
            keys = tuple(shape for region in self._regions(others) for shape in region.keys.shapes)
            [classes] = partitions(keys, self._writer.has_scalar)
            if len(classes) >= least:
                yield f"{self._rule(self._distinct, others, started, least, most, tuple(classes))}::0"
            yield from [Alternative(doubt="minProperties")] * bool(classes)
        elif started:
            yield from (f"{rest} {marks.close_object}" for rest in repeated(f"{marks.comma} {member}", least, most))
        else:
            yield f"{member} {self._rule(self._others, others, True, 0, most and most - 1)}"

    def _distinct(
        self, others: _Others, started: bool, least: int, most: int | None, classes: tuple[Node, ...]
    ) -> Alternatives:
        comma, after = f"{self._writer.marks.comma} " * started, (others, True, least - 1, most and most - 1)
        for bit, keys in enumerate(classes):
            rest = f"{self._rule(self._distinct, *after, classes)}::set_bit({bit})" if least > 1 else None
            member = self._rule(self._members, others, keys)
            yield f"{comma}{member} {rest or self._rule(self._others, *after)} %if bit_clear({bit})"

    def _members(self, others: _Others, keys: Node) -> Alternatives:
        writer = self._writer
        for region in self._regions(others):
            yield f"{writer.keys(all_of(region.keys, keys))} {writer.marks.colon} {writer.value(region.value)}"

    def _regions(self, others: _Others) -> list[Rule]:
        """Rules whose keys do not overlap, and which cover all the keys that are allowed."""
        regions = [Rule(Node.of(String(excluded=others.listed)), ANY)]
        for rule in sorted(others.rules, key=lambda rule: rule.value is not NOTHING):
            outside = [Rule(all_of(keys, complement(rule.keys)), value) for keys, value in regions]
            inside = [Rule(all_of(keys, rule.keys), all_of(value, rule.value)) for keys, value in regions]
            split = (each for each in outside + inside if each.value is not NOTHING)
            regions = [each for each in split if self._writer.has_scalar(each.keys)][:_MOST_REGIONS]
        return regions
