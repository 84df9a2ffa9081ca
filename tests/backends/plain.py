"""What a step does to a row, in plain float64 numpy. Every backend is held against this."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from logitry.backends.controls import NO_TOKEN


@dataclass
class Row:
    tokens: list = field(default_factory=list)  # its own
    slots: list = field(default_factory=list)
    sum: float = 0.0
    node: int = 0
    stop_state: int = 0


def unpack(mask, size):
    return np.unpackbits(mask.view(np.uint8), bitorder="little")[:size].astype(bool)


def pack(flags):
    return np.packbits(np.pad(flags, (0, -len(flags) % 32)), bitorder="little").view(np.int32)


def best_first(values):
    """Indices, with ties to the lower one."""
    return np.argsort(-values, kind="stable")


def children(trie, node):
    is_open = np.unpackbits((trie.satisfied | trie.goes_on).view(np.uint8), bitorder="little")
    nodes = range(*trie.edges.first_child[node : node + 2])
    return {int(trie.edges.tokens[child]): child for child in nodes if is_open[child]}


def trie_constraint(trie, node, size):
    """(legal tokens, satisfied, exhausted)"""
    tokens = list(children(trie, node))
    return np.isin(np.arange(size), tokens), bool(trie.satisfied[node // 32] >> node % 32 & 1), not tokens


def forced_token(controls, generated):
    if controls.last_token != NO_TOKEN and generated + 1 == controls.max_tokens:
        return controls.last_token
    return NO_TOKEN if generated else controls.first_token


def shaped(values, controls, known, prompt, output, constraint):
    """`values` after the bias and the penalties, with -inf for each banned token."""
    if (forced := forced_token(controls, len(output))) != NO_TOKEN:
        return np.where(np.arange(len(values)) == forced, 0.0, -np.inf)
    scores = np.array(values, np.float64)
    if controls.bias:
        scores[controls.bias.ids] += controls.bias.values
    for token in set(prompt + output):
        scores[token] *= controls.repetition_penalty ** (-1 if scores[token] > 0 else 1)
    for token in set(output):
        scores[token] -= controls.frequency_penalty * output.count(token) + controls.presence_penalty

    legal = _unbanned(controls, known, prompt + output, len(output))
    if constraint:
        mask, satisfied, exhausted = constraint
        ends = controls.eos_ids if exhausted else controls.end_ids[legal[controls.end_ids] & satisfied]
        if len(ends) and (controls.beams or exhausted):
            ends = [min(ends, key=lambda token: (-scores[token], token))]
        legal &= mask & (not exhausted)
        legal[controls.end_ids] = False
        legal[ends] = True
    return np.where(legal, scores, -np.inf)


def _unbanned(controls, known, sequence, generated):
    legal = known.copy()
    if generated < controls.min_tokens:
        legal[controls.end_ids] = False
    if controls.allowed is not None:
        legal &= unpack(controls.allowed, len(known))
    words = []
    if controls.bad_words:
        words += [word.tolist() for word in np.split(controls.bad_words.tokens, controls.bad_words.starts[1:-1])]
    if size := controls.no_repeat_ngram_size:
        words += [sequence[start : start + size] for start in range(len(sequence) - size + 1)]
    for *rest, last in words:
        if not rest or sequence[-len(rest) :] == rest:
            legal[last] = False
    return legal


def distribution(scores, controls):
    """The chance of drawing each token."""
    scores = scores / controls.temperature
    if controls.top_k:
        scores[best_first(scores)[controls.top_k :]] = -np.inf
    chances = softmax(scores)
    if controls.top_p < 1:
        likelier = (chances[None, :] > chances[:, None]) @ chances
        chances = np.where((likelier < controls.top_p) | (chances == chances.max()), chances, 0)
    chances = np.where(chances >= controls.min_p * chances.max(), chances, 0)
    return chances / chances.sum()


def extended(row, token, controls, constraint):
    """The row after taking the token, and whether that ends it."""
    child = Row([*row.tokens, token], row.slots[: len(row.tokens)], row.sum, row.node, row.stop_state)
    was_free = forced_token(controls, len(row.tokens)) == NO_TOKEN
    if token in controls.end_ids or (was_free and constraint and constraint[2]):
        return child, True
    ended = len(child.tokens) == controls.max_tokens
    if controls.trie and was_free:
        child.node = children(controls.trie, row.node)[token]
    if stops := controls.stops:
        starts = stops.token_bytes.starts
        for byte in stops.token_bytes.data[starts[token] : starts[token + 1]]:
            child.stop_state = stops.next_state[child.stop_state, byte]
            ended |= stops.completes[child.stop_state] and len(row.tokens) >= controls.min_tokens
    return child, ended
