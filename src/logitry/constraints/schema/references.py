"""Where a `$ref` leads within its document. No other document is ever fetched."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from logitry.constraints.schema.shapes import unenforceable

LATEST_DRAFT = 2020
_DRAFT = re.compile(r"json-schema\.org/draft[-/](\d+)")
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas"}
_DATA = {"const", "enum", "default", "examples"}


class Scope(NamedTuple):
    base: str  # what a reference is relative to
    draft: int  # 4, 6, 7, 2019 or 2020

    def inside(self, schema: Any) -> "Scope":
        if not isinstance(schema, dict):
            return self
        named = _DRAFT.search(str(schema.get("$schema", "")))
        scope = Scope(self.base, int(named[1])) if named else self
        return Scope(_joined(self.base, scope.identifier(schema))[0], scope.draft)

    def identifier(self, schema: dict[str, Any]) -> str:
        given = schema.get("id" if self.draft <= 4 else "$id")
        return given if isinstance(given, str) and (self.draft > 7 or "$ref" not in schema) else ""


class Document:
    def __init__(self, root: Any) -> None:
        self.scope = Scope("", LATEST_DRAFT).inside(root)
        self.root = root
        self._named: dict[tuple[str, str], tuple[Any, Scope]] = {(self.scope.base, ""): (root, self.scope)}
        self._is_indexed = False

    def target(self, reference: str, scope: Scope) -> tuple[Any, Scope]:
        address, fragment = _joined(scope.base, reference)
        anchor, *steps = unquote(fragment).split("/")
        if (address, anchor) not in self._named and not self._is_indexed:
            self._is_indexed = True
            self._index(self.root, self.scope)
        try:
            schema, scope = self._named[address, anchor]
            for step in steps:
                schema = schema[int(step) if isinstance(schema, list) else step.replace("~1", "/").replace("~0", "~")]
                scope = scope.inside(schema)
        except (LookupError, ValueError, TypeError):
            raise unenforceable(f"$ref {reference[:200]!r} is not in this schema, and is never fetched") from None
        return schema, scope

    def _index(self, schema: dict[str, Any], scope: Scope) -> None:
        anchors = [urldefrag(scope.identifier(schema)).fragment, schema.get("$anchor"), schema.get("$dynamicAnchor")]
        for anchor in anchors:
            if isinstance(anchor, str):
                self._named.setdefault((scope.base, anchor), (schema, scope))
        for keyword, value in schema.items():
            if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                value = list(value.values())
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, dict) and keyword not in _DATA:
                    self._index(part, scope.inside(part))


def _joined(base: str, reference: str) -> tuple[str, str]:
    """The address and the fragment."""
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, fragment
    except ValueError:  # it is no URL, and can still be a name
        return address, fragment
