"""Where a schema's `x-catalog` stands in a grammar. constraints/catalogs/strings.py fills such a place."""

import re
from dataclasses import replace

from logitry.constraints.schema.lark import Alternatives
from logitry.constraints.schema.shapes import String, catalog_with_others
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

# A whole line, which no literal of a schema can imitate.
_PLACE = re.compile(r'^(r\d+: "\\"" )<catalog_((?:[0-9a-f]{2})*)>(?= "\\""$)', re.MULTILINE)


def catalog_string(shape: String) -> Alternatives:
    if len(shape.catalogs) > 1 or replace(shape, catalogs=frozenset()) != String():
        raise catalog_with_others()
    return [rf'"\"" <catalog_{min(shape.catalogs).encode().hex()}> "\""']


def with_markers(lark: str, first_marker: int, field: str) -> tuple[str, tuple[str, ...]]:
    """The grammar with a marker in each place, and the markers' catalogues."""
    numbers: dict[str, int] = {}
    lark = _PLACE.sub(lambda place: f"{place[1]}<[{first_marker + numbers.setdefault(place[2], len(numbers))}]>", lark)
    if len(numbers) > (most := limits.MAX_CATALOGS_PER_SCHEMA):
        raise InvalidRequest(f"{field} names {len(numbers)} catalogs, and the limit is {most}", field)
    return lark, tuple(bytes.fromhex(name).decode(errors="replace") for name in numbers)
