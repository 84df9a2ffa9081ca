"""A request's controls as data. These records are immutable and compare by identity, so that a backend can keep
its own copy of each in a WeakKeyDictionary: equal biases and a catalogue's trie are one object across requests.

docs/reference.md states what each control does, and tests/backends/plain.py restates that in numpy.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

NO_TOKEN = -1


@dataclass(frozen=True, eq=False)
class Bias:
    ids: np.ndarray  # int32, ascending
    values: np.ndarray  # float32

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.values.nbytes


@dataclass(frozen=True, eq=False)
class BadWords:
    """Word w is tokens[starts[w] : starts[w + 1]]. Its last token is banned where the sequence ends with the rest."""

    tokens: np.ndarray  # int32
    starts: np.ndarray  # int32 [words + 1]


@dataclass(frozen=True, eq=False)
class Edges:
    """Node 0 is the root. The children of node n are the nodes first_child[n] to first_child[n + 1], by token."""

    first_child: np.ndarray  # int32 [nodes + 1]
    tokens: np.ndarray  # int32 [nodes]: the token that leads to the node


@dataclass(frozen=True, eq=False)
class Trie:
    """Edges, and a bit for each node in two masks. A catalogue's filters differ only in these.

    A node with neither bit is closed, and no row enters it. One that does not go on is exhausted.
    """

    edges: Edges
    satisfied: np.ndarray  # an item ends here
    goes_on: np.ndarray  # a child is open

    @property
    def is_empty(self) -> bool:
        return not self._is_open(0)

    def without(self, node: int) -> "Trie":
        """With no item at this node."""
        rest = Trie(self.edges, self.satisfied.copy(), self.goes_on.copy())
        _clear_bit(rest.satisfied, node)
        while node and not rest._is_open(node):
            node = bisect_right(self.edges.first_child.data, node) - 1
            if not len(rest._open_children(node)):
                _clear_bit(rest.goes_on, node)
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


@dataclass(frozen=True, eq=False)
class TokenBytes:
    """Token t adds data[starts[t] : starts[t + 1]] to an output's text."""

    data: np.ndarray  # uint8
    starts: np.ndarray  # int32 [vocabulary + 1]


@dataclass(frozen=True, eq=False)
class StopTable:
    """An automaton over an output's bytes, from state 0.

    A candidate ends if one of its bytes leads to a completing state, and min_tokens tokens came before it.
    """

    next_state: np.ndarray  # int32 [states, 256]
    completes: np.ndarray  # bool [states]
    token_bytes: TokenBytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Controls:
    """Under a constraint (a trie or a grammar), an end id is legal exactly where the row is satisfied, whatever the
    mask or the children say, and the other bans still apply to it. An exhausted row may take only the
    `eos_ids`, no ban applies to them, and it ends.

    A forced token overrules all of that and has a shaped score of 0. A constraint begins after a forced first token.
    """

    max_tokens: int
    min_tokens: int
    end_ids: np.ndarray  # int32, distinct and ascending
    eos_ids: np.ndarray  # int32: the model's
    stops: StopTable | None  # only for beams with no constraint; the engine finds all other stop strings

    bias: Bias | None
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    allowed: np.ndarray | None  # a mask as in Guidance: allowed_token_ids, less the ids that the tokenizer lacks
    bad_words: BadWords | None
    no_repeat_ngram_size: int
    trie: Trie | None
    has_grammar: bool

    temperature: float  # 0 is greedy; otherwise its inverse is a finite float32
    top_k: int  # 0 is off; ties go to the lower id
    top_p: float  # a token stays if the tokens likelier than it hold less than this share
    min_p: float
    seed: int  # 64 bits: the key of Philox4x32-10, whose counter is (position in the output, sample index, attempt, 0)

    beams: bool
    candidates: int  # 1 for a sample

    normalise: bool  # whether the raw log-probabilities are needed
    logprobs: int  # how many alternatives; -1 if not even the rank is needed
    prompt_logprobs: int  # how many alternatives in scored spans

    first_token: int = NO_TOKEN  # forced as the output's first
    last_token: int = NO_TOKEN  # forced as its max_tokens-th, even if that is the first; never under a constraint


def bit_mask(flags: np.ndarray) -> np.ndarray:
    """int32 words, in which bit i % 32 of word i // 32 is flag i."""
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 4, np.uint8)).view(np.int32)


def has_bits(mask: np.ndarray, places: Any) -> Any:
    """For one place, or an array of them."""
    return mask[places >> 5] >> (places & 31) & 1 != 0


def _clear_bit(mask: np.ndarray, place: int) -> None:
    mask.view(np.uint8)[place >> 3] &= 255 - (1 << (place & 7))
