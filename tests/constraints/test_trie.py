import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.backends.controls import NO_ITEM
from logitry.constraints.trie import index_items
from tests.refusals import refused


def contents(trie, node=0, path=()):
    found = {} if trie.items[node] == NO_ITEM else {path: trie.items[node]}
    children = range(*trie.first_child[node : node + 2])
    assert found or children
    assert (np.diff(trie.tokens[children.start : children.stop]) > 0).all()
    for child in children:
        found |= contents(trie, child, (*path, trie.tokens[child]))
    return found


@given(items=st.lists(st.lists(st.sampled_from([0, 30, 499]), max_size=4) | st.text("the ", max_size=5), min_size=1))
def test_a_trie_holds_the_first_place_of_each_item(micro_tokenizer, items):
    spelled = [tuple(micro_tokenizer.encode(item) if isinstance(item, str) else item) for item in items]
    assert contents(index_items(items, micro_tokenizer, "items").trie) == {ids: spelled.index(ids) for ids in spelled}


def test_an_array_equals_its_lists(micro_tokenizer):
    items = np.asfortranarray(np.random.default_rng(0).integers(0, 30, (9000, 3), np.uint16))
    from_array, from_lists = (index_items(given, micro_tokenizer, "items").trie for given in (items, items.tolist()))
    assert all(np.array_equal(vars(from_array)[name], array) for name, array in vars(from_lists).items())


def test_a_cut_text_matches_the_item_that_spells_it(compiled, micro_tokenizer):
    constraint = compiled(guided_choice=["a the", "a", "a t"])
    tokens = micro_tokenizer.encode("a the")
    assert len(tokens) == 2
    assert [constraint.match(tokens, text) for text in (b"a the", b"a", b"a t", b"a th", b"")] == [0, 1, 2, None, None]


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
        index_items(items, micro_tokenizer, "items")
