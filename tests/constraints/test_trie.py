"""Tries and catalogues, against plain lists of their items."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.constraints import trie
from logitry.constraints.catalogs.catalog import Catalog
from logitry.constraints.catalogs.spelling import Spelling
from logitry.contract.arrays import has_bits
from logitry.contract.fields.items import CatalogFilter
from tests.refusals import refused


def contents(selection, node=0, path=()):
    """What a search can reach. It must never meet a dead end."""
    tokens = selection.trie.next_tokens(node).tolist()
    found = {path: selection.found(node)} if has_bits(selection.trie.satisfied, node) else {}
    assert (found or tokens or not node) and tokens == sorted(set(tokens))
    assert has_bits(selection.trie.goes_on, node) == bool(tokens)
    for token in tokens:
        found |= contents(selection, selection.trie.child(node, token), (*path, token))
    return found


@given(items=st.lists(st.lists(st.sampled_from([0, 30, 499]), max_size=4) | st.text("the ", max_size=5), min_size=1))
def test_a_trie_holds_the_first_place_of_each_item(micro_tokenizer, items):
    spelled = [tuple(micro_tokenizer.encode(item) if isinstance(item, str) else item) for item in items]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trie, "_CHUNK", 3)
        catalog = Catalog(micro_tokenizer, items, param="items")
    assert contents(catalog.select()) == {ids: (spelled.index(ids), None) for ids in spelled}


def test_an_array_equals_its_lists(micro_tokenizer):
    items = np.asfortranarray(np.random.default_rng(0).integers(0, 12, (5000, 3), np.uint16))
    from_array, from_lists = (Catalog(micro_tokenizer, given, param="items") for given in (items, items.tolist()))
    assert contents(from_array.select()) == contents(from_lists.select())


@pytest.mark.parametrize("seed", range(8))
def test_updates_and_filters_equal_those_of_a_list(micro_tokenizer, seed):
    rng, fresh_ids = random.Random(seed), iter(range(10**6))

    def rows(count):
        texts = ["".join(rng.choices("the ", k=rng.randrange(6))) for _ in range(count)]
        return [(text, next(fresh_ids), rng.sample("abc", rng.randrange(4))) for text in texts]

    def expected(spelling, tags=(), exclude_ids=(), ids=None):
        found = {}
        for index, (text, id_, its_tags) in enumerate(listed):
            if set(tags) <= set(its_tags) and id_ not in exclude_ids and (ids is None or id_ in ids):
                tokens = tuple(spelling.tokens([text], micro_tokenizer, "items")[0])
                found.setdefault(tokens, (index, []))[1].append(id_)
        return found

    listed = rows(30)
    catalog = Catalog(micro_tokenizer, *zip(*listed, strict=True), param="items")
    for _ in range(10):
        spelling, known = rng.choice([Spelling.AS_GIVEN, Spelling.SPACED]), [id_ for _, id_, _ in listed]
        options = {"tags": rng.sample("abc", rng.randrange(3)), "exclude_ids": [-1, *known[::3]], "ids": known[::2]}
        wanted = {key: value for key, value in options.items() if rng.random() < 0.5}
        selection, before = catalog.select(spelling, CatalogFilter(wanted)), expected(spelling, **wanted)
        texts = [text for text, _, _ in listed]

        leaving, added = rng.sample(known, min(rng.randrange(8), len(known))), rows(rng.randrange(8))
        added += [("hat", id_, ["a"]) for id_ in leaving[:1]]
        catalog.update(*(list(zip(*added, strict=True)) or [None] * 3), leaving, param="add")
        listed = [row for row in listed if row[1] not in leaving] + added

        assert contents(selection) == before and list(map(selection.text, range(len(texts)))) == texts
        assert len(catalog) == len(listed) and contents(catalog.select(spelling)) == expected(spelling)


def test_equal_filters_share_a_selection_and_all_share_the_edges(micro_tokenizer):
    catalog = Catalog(micro_tokenizer, ["a", "b", "c"], [1, 2, 3], param="items")
    first, same, other = (catalog.select(wanted=CatalogFilter({"ids": ids})) for ids in ([1, 2], ["2", 1, 1], [3]))
    assert first is same and first.trie.edges is other.trie.edges


def test_a_cut_text_matches_the_item_that_spells_it(compiled, micro_tokenizer):
    constraint = compiled(guided_choice=["a the", "a", "a t"])
    tokens = micro_tokenizer.encode("a the")
    assert len(tokens) == 2
    nodes = [constraint.match(tokens, text) for text in (b"a the", b"a", b"a t", b"a th", b"")]
    assert [node and constraint.found(node).item_index for node in nodes] == [0, 1, 2, None, None]


@pytest.mark.parametrize(
    ("items", "saying"),
    [
        ([], "empty"),
        (np.zeros((0, 3), int), "empty"),
        ("abc", "a list"),
        ([[1], [2, 500]], "items[1] has token id 500"),
        (np.array([[1, 2], [-1, 2]]), "items[1] has token id -1"),
        (np.array([[2**40]]), "items[0]"),
        (np.ones((2, 2)), "items[0]"),
        ([[1]] * 5000 + [[True]], "items[5000]"),
        (["a", None], "items[1]"),
        (["a", "\ud800"], "items[1]"),
        ([[1] * 8193], "limit of 8192"),
        (["a", "a" * 100_000], "items[1] is longer"),
    ],
)
def test_a_bad_item_is_named(micro_tokenizer, items, saying):
    with refused("items", saying):
        Catalog(micro_tokenizer, items, param="items")
