"""A list of token sequences as a trie in flat arrays: building it, adding to it, and closing its branches.

Nodes are numbered level by level, and by (parent, token) within a level.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitry.contract.arrays import bit_mask
from logitry.contract.deadlines import check_wanted
from logitry.contract.trie import Edges, Trie

_CHUNK = 1 << 15  # items whose levels are built together, which then fit the processor's cache


@dataclass(frozen=True, eq=False)
class ItemTrie:
    """Item `items[i]` ends at node `nodes[i]`. Both are int32, in order of (node, item)."""

    edges: Edges
    nodes: np.ndarray
    items: np.ndarray

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.edges.first_child, self.edges.tokens, self.nodes, self.items))

    @cached_property
    def levels(self) -> list[int]:
        """Each level's first node, and then the number of nodes."""
        starts = [0]
        while starts[-1] < len(self.edges.tokens):
            starts.append(int(self.edges.first_child[starts[-1]]))
        return starts

    @cached_property
    def tokens_used(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(np.bincount(self.edges.tokens[1:])).tolist())

    def depth(self, node: int) -> int:
        return bisect_right(self.levels, node) - 1

    def items_at(self, node: int) -> np.ndarray:
        return self.items[bisect_left(self.nodes.data, node) : bisect_right(self.nodes.data, node)]

    def opened(self, passing: np.ndarray | None) -> Trie:
        """With only the branches that lead to a passing item. `passing` is bool [items], or None for all."""
        satisfied, goes_on = self._reachable(passing)
        return Trie(self.edges, bit_mask(satisfied), bit_mask(goes_on))

    def joined(self, added: "ItemTrie") -> "ItemTrie":
        """With the added items after its own. This copies each array once, and sorts nothing."""
        old, new = self.edges, added.edges
        parents = np.repeat(np.arange(len(new.tokens)), np.diff(new.first_child))
        places, is_fresh = _places(old, added, parents)
        numbers = places + np.cumsum(is_fresh) - is_fresh  # of the added trie's nodes, once joined
        gaps = places[is_fresh]
        first_child = np.insert(old.first_child, gaps, old.first_child[gaps])
        first_child += _steps(numbers[parents[is_fresh[1:]]] + 1, len(first_child))
        nodes = self.nodes + _steps(np.searchsorted(self.nodes, gaps.astype(np.int32)), len(self.nodes))
        added_nodes = numbers[added.nodes].astype(np.int32)
        after = np.searchsorted(nodes, added_nodes, side="right")
        return ItemTrie(
            Edges(first_child, np.insert(old.tokens, gaps, new.tokens[is_fresh])),
            np.insert(nodes, after, added_nodes),
            np.insert(self.items, after, added.items + len(self.items)),
        )

    def reduced(self, kept: np.ndarray) -> "ItemTrie":
        """As if it had been built from the kept items alone. `kept` is bool [items]."""
        is_open = np.logical_or(*self._reachable(kept))
        is_open[0] = True
        numbers, stays = _counts_before(is_open), kept[self.items]
        edges = Edges(numbers[self.edges.first_child[np.append(is_open, True)]], self.edges.tokens[is_open])
        return ItemTrie(edges, numbers[self.nodes[stays]], _counts_before(kept)[self.items[stays]])

    def _reachable(self, passing: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For each node: whether a passing item ends at it, and whether one ends below it."""
        first_child = self.edges.first_child
        satisfied = np.zeros(len(self.edges.tokens), bool)
        satisfied[self.nodes if passing is None else self.nodes[passing.take(self.items)]] = True
        goes_on = first_child[1:] > first_child[:-1]
        if passing is not None:
            for start, stop, end in reversed(list(zip(self.levels, self.levels[1:], self.levels[2:], strict=False))):
                open_before = _counts_before(satisfied[stop:end] | goes_on[stop:end])
                open_before = open_before.take(first_child[start : stop + 1] - stop)
                goes_on[start:stop] = open_before[1:] > open_before[:-1]
        return satisfied, goes_on


class _Level(NamedTuple):
    tokens: np.ndarray  # of its nodes
    child_counts: np.ndarray
    nodes: np.ndarray  # as in ItemTrie, counted from the level's first
    items: np.ndarray


def build_trie(tokens: np.ndarray, lengths: np.ndarray) -> ItemTrie:
    """`tokens` holds the items one after another."""
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    chunks = [list(_levels(tokens, starts[items], lengths[items], items)) for items in _chunks(tokens, starts, lengths)]
    # The chunks share only the root, and the first has the empty items.
    by_depth = itertools.zip_longest(*chunks)
    roots = next(by_depth)
    levels = [roots[0]._replace(child_counts=np.sum([root.child_counts for root in roots], axis=0))]
    levels += filter(None, itertools.chain.from_iterable(by_depth))
    first_node = 0
    for level in levels:
        level.nodes[:] += first_node
        first_node += len(level.tokens)
    node_tokens, child_counts, nodes, items = zip(*levels, strict=True)
    first_child = np.concatenate([[1], *child_counts], dtype=np.int32)
    edges = Edges(np.cumsum(first_child, out=first_child), np.concatenate(node_tokens))
    return ItemTrie(edges, np.concatenate(nodes), np.concatenate(items))


def _chunks(tokens: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """The items' numbers, in order of their first tokens, and cut only where that changes."""
    keys = tokens.take(starts, mode="clip").astype(np.int64) if len(tokens) else np.zeros(len(starts), np.int64)
    keys[lengths == 0] = -1
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    cuts = np.unique(np.searchsorted(keys, keys[::_CHUNK] >> 32 << 32))
    return np.split(keys.astype(np.int32), cuts[1:])


def _levels(tokens: np.ndarray, places: np.ndarray, lengths: np.ndarray, items: np.ndarray) -> Iterator[_Level]:
    level_tokens, nodes = np.zeros(1, np.int32), np.zeros(len(items), np.int64)
    while len(level_tokens):
        check_wanted()
        goes_on = lengths > 0
        ending = np.sort(nodes[~goes_on] << 32 | items[~goes_on])
        items, places, lengths = items[goes_on], places[goes_on], lengths[goes_on] - 1
        edges, nodes = np.unique(nodes[goes_on] << 32 | tokens[places], return_inverse=True)
        child_counts = np.bincount(edges >> 32, minlength=len(level_tokens)).astype(np.int32)
        yield _Level(level_tokens, child_counts, (ending >> 32).astype(np.int32), ending.astype(np.int32))
        level_tokens, places = edges.astype(np.int32), places + 1


def _places(old: Edges, added: ItemTrie, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each added node: the old node that it equals or would stand before, and whether it equals none."""
    places, is_fresh = np.zeros(len(parents) + 1, np.int64), np.zeros(len(parents) + 1, bool)
    for start, stop in itertools.pairwise(added.levels[1:]):
        parent, wanted = parents[start - 1 : stop - 1], added.edges.tokens[start:stop]
        low = old.first_child[places[parent]].astype(np.int64)
        high = end = np.where(is_fresh[parent], low, old.first_child.take(places[parent] + 1, mode="clip"))
        while (searching := low < high).any():  # a binary search among each parent's old children
            middle = (low + high) >> 1
            is_after = old.tokens.take(middle, mode="clip") < wanted
            low, high = np.where(searching & is_after, middle + 1, low), np.where(is_after, high, middle)
        places[start:stop], is_fresh[start:stop] = low, (low == end) | (old.tokens.take(low, mode="clip") != wanted)
    return places, is_fresh


def _steps(places: np.ndarray, length: int) -> np.ndarray:
    """For each index below `length`, how many of the ascending `places` it has reached."""
    return np.repeat(np.arange(len(places) + 1, dtype=np.int32), np.diff(places, prepend=0, append=length))


def _counts_before(flags: np.ndarray) -> np.ndarray:
    """int32 [len(flags) + 1]"""
    counts = np.zeros(len(flags) + 1, np.int32)
    counts[1:] = flags
    return np.cumsum(counts, out=counts)
