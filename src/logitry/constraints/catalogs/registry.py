"""A model's catalogues, by name."""

from typing import Any

from logitry.constraints.catalogs.catalog import Catalog
from logitry.constraints.catalogs.selection import Selection
from logitry.constraints.catalogs.spelling import Spelling
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.fields.items import CatalogFilter
from logitry.text.tokenizers.tokenizer import Tokenizer


class Catalogs:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._by_name: dict[str, Catalog] = {}

    def add(self, name: str, items: Any, ids: Any = None, tags: Any = None) -> None:
        self._by_name[checks.text("name", name)] = Catalog(self._tokenizer, items, ids, tags, param="items")

    def remove(self, name: str) -> None:
        self.named(name, "name")
        self._by_name.pop(name, None)

    def all(self) -> dict[str, Catalog]:
        return dict(sorted(self._by_name.items()))

    def named(self, name: str, param: str) -> Catalog:
        if (catalog := self._by_name.get(checks.text(param, name))) is None:
            known = ", ".join(map(repr, sorted(self._by_name)[:20])) or "none"
            raise InvalidRequest(f"{param} {name[:100]!r} is not a known catalog; those added are: {known}", param)
        return catalog

    def select(self, name: str, spelling: Spelling, wanted: CatalogFilter | None, param: str) -> Selection:
        """For a constraint, which needs at least one item."""
        catalog = self.named(name, param)
        if spelling is Spelling.IN_JSON and not catalog.has_texts:
            raise InvalidRequest(f"{param} {name[:100]!r} needs texts, and has items given as token ids", param)
        if not (selection := catalog.select(spelling, wanted)).trie.is_empty:
            return selection
        if wanted and len(catalog):
            raise InvalidRequest(f"no item of the catalog {name[:100]!r} passes {wanted.param}", wanted.param)
        raise InvalidRequest(f"{param} {name[:100]!r} has no items left", param)
