"""The rules for arrays: one for each state that the items so far can leave."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from logitry.constraints.schema.algebra import all_of, complement
from logitry.constraints.schema.catalogs import distinct_items, is_of_one_catalog
from logitry.constraints.schema.distinct import partitions
from logitry.constraints.schema.lark import Alternative, Alternatives, repeated
from logitry.constraints.schema.shapes import ANY, Array, Count, Node, within
from logitry.constraints.schema.values import ValueWriter

_MOST_COUNTED = 256  # items, where each needs a rule of its own
_Tally = tuple[int, ...]  # for each of a shape's counts, the items found


class Arrays:
    def __init__(self, writer: ValueWriter) -> None:
        self._writer, self._rule = writer, writer.grammar.rule

    def alternatives(self, shape: Array) -> Alternatives:
        marks, tally = self._writer.marks, (0,) * len(shape.counts)
        if shape.counts and shape.most is not None:
            shape = replace(shape, most=min(shape.most, max(shape.least, _MOST_COUNTED)))
        filled = self._rule(self._filled, shape)
        yield f"{marks.open_array} {filled}"
        if _may_end(shape, 0, tally):
            yield Alternative(f"{marks.open_array} {marks.close_array}", filled=filled)

    def _filled(self, shape: Array) -> Alternatives:
        tally = (0,) * len(shape.counts)
        if not shape.unique or shape.most in (0, 1):
            yield from self._from(shape, 0, tally, ())
            return
        if is_of_one_catalog(shape):
            yield from distinct_items(
                shape, self._writer.grammar, self._writer.marks.comma, self._writer.marks.close_array
            )
            return
        items = tuple(each for item in (*shape.prefix, shape.rest) for each in self._writer.shapes(item))
        yield from (Alternative(doubt=each.doubt) for each in items if each.doubt)
        for classes in partitions(items, self._writer.has_scalar):
            if len(classes) < max(1, shape.least):
                yield from [Alternative(doubt="uniqueItems")] * bool(classes)
            else:
                bounded = replace(shape, most=None) if within(len(classes), 0, shape.most) else shape
                yield f"{self._rule(self._from, bounded, 0, tally, tuple(classes))}::0"

    def _from(self, shape: Array, place: int, tally: _Tally, classes: tuple[Node, ...]) -> Alternatives:
        """The rest of the array, after `place` items. With classes, its parameter has a bit for each that is used."""
        marks = self._writer.marks
        comma = f"{marks.comma} " if place else ""
        alike_from = max(1, len(shape.prefix), *(count.start for count in shape.counts))
        if place >= alike_from and not classes and all(map(_is_settled, shape.counts, tally)):
            most = None if shape.most is None else shape.most - place
            each = comma + self._writer.value(shape.rest)
            yield from (f"{items} {marks.close_array}" for items in repeated(each, shape.least - place, most))
            return
        if place and _may_end(shape, place, tally):
            yield marks.close_array + " %if ge(_, 0)" * bool(classes)  # every such rule must use its parameter
        if place == shape.most:
            return
        following = place + 1 if shape.most is not None else min(place + 1, max(alike_from, shape.least))
        for item, found in _items(shape, place, tally):
            rest = self._rule(self._from, shape, following, found, classes)
            if not classes:
                yield f"{comma}{self._writer.value(item)} {rest}"
            for bit, part in enumerate(classes):
                yield f"{comma}{self._writer.value(all_of(item, part))} {rest}::set_bit({bit}) %if bit_clear({bit})"


def _items(shape: Array, place: int, tally: _Tally) -> Iterator[tuple[Node, _Tally]]:
    """What may come at this place, and the tally after it."""
    choices = []
    for count, found in zip(shape.counts, tally, strict=True):
        if place < count.start or _is_settled(count, found):
            choices.append([(ANY, found)])
        else:
            uncounted = ANY if count.most is None else complement(count.node)
            choices.append([(uncounted, found), *[(count.node, found + 1)] * (found != count.most)])
    for chosen in itertools.product(*choices):
        item = all_of(shape.item(place), *(node for node, _ in chosen))
        if not (chosen and item.is_empty):
            yield item, tuple(found for _, found in chosen)


def _is_settled(count: Count, found: int) -> bool:
    return count.most is None and found >= count.least


def _may_end(shape: Array, place: int, tally: _Tally) -> bool:
    return place >= shape.least and all(found >= count.least for count, found in zip(shape.counts, tally, strict=True))
