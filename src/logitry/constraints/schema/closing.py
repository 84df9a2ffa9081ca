"""Closed objects: a model may write only the keys that the schema names, where a validator would allow any."""

import enum
from dataclasses import replace

from logitry.constraints.schema.shapes import ANY, EVERYTHING, NOTHING, Node, Object, Rule, Shapes

_NO_OTHERS = (Rule(ANY, NOTHING),)


class Closing(enum.IntEnum):
    NONE = 0
    LISTED = 1  # objects that name a property. `"properties": {}` is a usual way to ask for any object
    ALL = 2  # for a class or a function, where that means that it has no fields


def closed(shapes: Shapes, closing: Closing) -> Shapes:
    """Closing never leaves a schema with no object, if it had one."""
    if not closing:
        return shapes
    shapes = tuple(_closed(each, closing) if isinstance(each, Object) else each for each in shapes)
    plain = tuple(each for each in shapes if not (isinstance(each, Object) and _needs_a_stray_key(each)))
    return plain if any(isinstance(each, Object) and not each.doubt for each in plain) else shapes


def _closed(shape: Object, closing: Closing) -> Object:
    """With only its declared keys unless it speaks of others, and with every nullable key."""
    if shape.declared is None or not (shape.declared or closing == Closing.ALL):
        return shape
    if shape.most is None:
        nullable = {name for name in shape.declared if _is_nullable(shape.members[name])}
        shape = replace(shape, required=shape.required | nullable)
    kept = shape.required.union(shape.declared or ())
    if shape.evaluated or (shape.least and shape.least > sum(not shape.members[name].is_empty for name in kept)):
        return shape
    return replace(shape, listed=tuple(each for each in shape.listed if each[0] in kept), rules=_NO_OTHERS)


def _is_nullable(value: Node) -> bool:
    """A schema that allows every type has not said that null stands for a missing value."""
    is_typed = len(set(map(type, value.shapes))) < len(EVERYTHING)
    return is_typed and any(each.admits(None) for each in value.shapes if not each.doubt)


def _needs_a_stray_key(shape: Object) -> bool:
    """One that is there only so as to fail another branch."""
    return shape.rules is _NO_OTHERS and bool(shape.invented.difference(shape.declared or ()))
