"""A trie of tokens as arrays, and the walks that the host takes in one."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitry.contract.arrays import Int32s, clear_bit, has_bits


@dataclass(frozen=True, eq=False)
class Edges:
    """Node 0 is the root. The children of node n are the nodes first_child[n] to first_child[n + 1], by token."""

    first_child: Int32s  # [nodes + 1]
    tokens: Int32s  # [nodes]: the token that leads to the node


@dataclass(frozen=True, eq=False)
class Trie:
    """Edges, and a bit for each node in two masks. A catalogue's filters differ only in these.

    A node with neither bit is closed, and no row enters it. One that does not go on is exhausted.
    """

    edges: Edges
    satisfied: Int32s  # an item ends here
    goes_on: Int32s  # a child is open

    @property
    def is_empty(self) -> bool:
        return not self._is_open(0)

    def without(self, node: int) -> "Trie":
        """With no item at this node."""
        rest = Trie(self.edges, self.satisfied.copy(), self.goes_on.copy())
        clear_bit(rest.satisfied, node)
        while node and not rest._is_open(node):
            node = bisect_right(self.edges.first_child.data, node) - 1
            if not len(rest._open_children(node)):
                clear_bit(rest.goes_on, node)
        return rest

    def next_tokens(self, node: int) -> np.ndarray:
        return self.edges.tokens[self._open_children(node)]

    def child(self, node: int, token: int) -> int | None:
        first, stop = self.edges.first_child[node : node + 2].tolist()
        child = bisect_left(self.edges.tokens.data, token, first, stop)
        return child if child < stop and self.edges.tokens[child] == token and self._is_open(child) else None

    def only_path(self, node: int) -> list[int]:
        """The tokens from here for as long as there is no choice."""
        tokens = []
        while not has_bits(self.satisfied, node) and len(children := self._open_children(node)) == 1:
            node = int(children[0])
            tokens.append(int(self.edges.tokens[node]))
        return tokens

    def _open_children(self, node: int) -> np.ndarray:
        children = np.arange(*self.edges.first_child[node : node + 2])
        return children[self._is_open(children)]

    def _is_open(self, nodes: Any) -> Any:
        return has_bits(self.satisfied, nodes) | has_bits(self.goes_on, nodes)
