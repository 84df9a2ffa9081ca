"""Where a schema's `x-catalog` stands in a grammar: as a marker, which constraints/catalogs/strings.py acts on."""

import re
from dataclasses import replace

from logitry.constraints.schema.lark import Alternatives, LarkBuilder, repeated
from logitry.constraints.schema.shapes import Array, String, catalog_with_others
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

# The markers' numbers. A catalogue's own stands for any of its items.
ANOTHER = 0  # for an item of the last one's catalogue that the array does not have yet
SOME_LEFT = 1  # for nothing, where there is such an item
FIRST_CATALOG = 2
MARKERS = FIRST_CATALOG + limits.MAX_CATALOGS_PER_SCHEMA

_QUOTE = r'"\""'
# A whole line, which no literal of a schema can imitate. A name is in hex.
_PLACE = re.compile(r'^(r\d+: (?:"\\"" )?)<(?:marker_([01])|catalog_((?:[0-9a-f]{2})*))>(?=(?: "\\"")?$)', re.MULTILINE)


def catalog_string(shape: String) -> Alternatives:
    return [f"{_QUOTE} {_marker(shape)} {_QUOTE}"]


def is_of_one_catalog(shape: Array) -> bool:
    match shape.rest.shapes:
        case (String(catalogs=catalogs, doubt=None),):
            return bool(catalogs) and not (shape.prefix or shape.counts)
    return False


def distinct_items(shape: Array, grammar: LarkBuilder, comma: str, closing: str) -> Alternatives:
    """The rest of an array of one catalogue's strings, with none twice."""
    [item] = shape.rest.shapes
    assert isinstance(item, String)
    first, some_left, another = (
        grammar.rule(_alone, marker) for marker in (_marker(item), f"<marker_{SOME_LEFT}>", f"<marker_{ANOTHER}>")
    )
    each = f"{some_left} {_QUOTE} {comma} {_QUOTE} {another}"
    others = repeated(each, shape.least - 1, shape.most and shape.most - 1)
    return [f"{_QUOTE} {first} {rest} {_QUOTE} {closing}" for rest in others]


def with_markers(lark: str, first_marker: int, field: str) -> tuple[str, tuple[str, ...]]:
    """The grammar with each marker as a token's id, and the catalogues' names in their markers' order."""
    names: dict[str, int] = {}

    def token(place: re.Match[str]) -> str:
        number = int(place[2]) if place[2] else FIRST_CATALOG + names.setdefault(place[3], len(names))
        return f"{place[1]}<[{first_marker + number}]>"

    lark = _PLACE.sub(token, lark)
    if len(names) > (most := limits.MAX_CATALOGS_PER_SCHEMA):
        raise InvalidRequest(f"{field} names {len(names)} catalogs, and the limit is {most}", field)
    return lark, tuple(bytes.fromhex(name).decode(errors="replace") for name in names)


def _marker(shape: String) -> str:
    if len(shape.catalogs) > 1 or replace(shape, catalogs=frozenset()) != String():
        raise catalog_with_others()
    return f"<catalog_{min(shape.catalogs).encode().hex()}>"


def _alone(marker: str) -> Alternatives:
    return [marker]
