"""A catalogue's first use in a spelling can be stopped, and holds up no other use."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from logitry.constraints.catalogs import spelling as spellings
from logitry.constraints.catalogs.catalog import Catalog
from logitry.constraints.catalogs.spelling import Spelling
from logitry.contract.deadlines import checked_by
from logitry.contract.errors import OutOfTime
from logitry.contract.fields.items import CatalogFilter

ITEMS = [f'item "{number}"' for number in range(40)]
PATIENCE = 60  # only a fault waits this long

pytestmark = pytest.mark.parametrize("spelling", [each for each in Spelling if each is not Spelling.AS_GIVEN])


@pytest.fixture
def catalog(micro_tokenizer, monkeypatch):
    monkeypatch.setattr(spellings, "_BATCH", 10)
    return Catalog(micro_tokenizer, ITEMS.copy(), ids=range(len(ITEMS)), param="items")


@pytest.fixture
def tokenised(catalog, monkeypatch):
    """The texts that have been tokenised since the catalogue was made."""
    seen, tokens = [], Spelling.tokens
    monkeypatch.setattr(Spelling, "tokens", lambda self, texts, *rest: seen.extend(texts) or tokens(self, texts, *rest))
    return seen


def stop():
    raise OutOfTime("stopped")


def contents(selection, spelling, tokenizer, texts):
    """The ids that the selection has for each text."""
    nodes = [selection.match(tokens, b"".join(map(tokenizer.vocabulary.pieces.__getitem__, tokens)))
             for tokens in spelling.tokens(texts, tokenizer, "items")]  # fmt: skip
    return [node and selection.found(node).item_ids for node in nodes]


def test_it_stops_and_the_next_use_goes_on_from_there(catalog, tokenised, spelling, micro_tokenizer):
    with pytest.raises(OutOfTime), checked_by(lambda: tokenised and stop()):
        catalog.select(spelling)
    assert tokenised == ITEMS[:10]
    selection = catalog.select(spelling)
    assert tokenised == ITEMS
    assert contents(selection, spelling, micro_tokenizer, ITEMS) == [[number] for number in range(40)]


@pytest.mark.parametrize("removed", [1, 20], ids=["marked", "swept"])
@pytest.mark.parametrize("paused_after", [10, 40], ids=["tokenising", "building"])
def test_other_uses_go_on_meanwhile(catalog, tokenised, spelling, micro_tokenizer, removed, paused_after):
    paused, resumed, checks = threading.Event(), threading.Event(), []

    def pause():
        if len(tokenised) >= paused_after:
            paused.set()
            assert resumed.wait(PATIENCE)

    def first_use():
        with checked_by(pause):
            return catalog.select(spelling)

    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(first_use)
        assert paused.wait(PATIENCE)
        assert not catalog.select(wanted=CatalogFilter({"ids": [3]})).trie.is_empty
        with pytest.raises(OutOfTime), checked_by(lambda: stop() if checks else checks.append(1)):
            catalog.select(spelling)  # which has to wait, and can give up
        catalog.update(["new"], ["new"], None, range(removed), param="items")
        resumed.set()
    expected = [None] * removed + [[number] for number in range(removed, 40)] + [["new"]]
    assert contents(first.result(), spelling, micro_tokenizer, [*ITEMS, "new"]) == expected
