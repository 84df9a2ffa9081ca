"""Controls and requests for the conformance suite, plain and random."""

from dataclasses import replace

import numpy as np

from logitry.backends.controls import BadWords, Bias, Controls, Edges, StopTable, TokenBytes, Trie, bit_mask
from logitry.contract.limits import MAX_LOGPROBS
from tests.backends import plain
from tests.backends.driver import Group, Prompt


def ints(values):
    return np.array(values, np.int32)


GREEDY = Controls(
    max_tokens=100,
    min_tokens=0,
    end_ids=ints([]),
    eos_ids=ints([1]),
    stops=None,
    bias=None,
    repetition_penalty=1.0,
    frequency_penalty=0.0,
    presence_penalty=0.0,
    allowed=None,
    bad_words=None,
    no_repeat_ngram_size=0,
    trie=None,
    has_grammar=False,
    temperature=0.0,
    top_k=0,
    top_p=1.0,
    min_p=0.0,
    seed=0,
    beams=False,
    candidates=1,
    normalise=False,
    logprobs=-1,
    prompt_logprobs=0,
)


def samples(tokens, count=1, first_index=0, **fields):
    prompt, controls = Prompt(list(tokens)), replace(GREEDY, **fields)
    return [Group(prompt, controls, sample_index=first_index + index) for index in range(count)]


def beams(tokens, width, **fields):
    candidates = max(2, 1 + len(fields.get("end_ids", ()))) * width
    controls = replace(GREEDY, **{**fields, "beams": True, "normalise": True, "candidates": candidates})
    return [Group(Prompt(list(tokens)), controls, width)]


def trie_of(items, closed=()):
    """The `closed` items have their nodes, and no row may reach them."""
    passing = [tuple(item) for item in items]
    items = passing + [tuple(item) for item in closed]
    nodes = sorted({item[:end] for item in items for end in range(len(item) + 1)}, key=lambda node: (len(node), node))
    children = [sum(other[:-1] == node for other in nodes[1:]) for node in nodes]
    return Trie(
        Edges(ints(np.cumsum([1, *children])), ints([node[-1] if node else 0 for node in nodes])),
        satisfied=bit_mask(np.array([node in passing for node in nodes])),
        goes_on=bit_mask(np.array([any(item[: len(node)] == node != item for item in passing) for node in nodes])),
    )


def random_request(rng, subject, chance=0.35):
    """The groups of a request in which each control is on with this chance."""
    size, known = subject.size, subject.setup.known_tokens

    def tokens(low, high):  # mostly from a few, so that controls meet on the same tokens
        count = rng.integers(low, high + 1)
        return np.where(rng.random(count) < 0.75, rng.integers(8, size=count), rng.integers(size, size=count)).tolist()

    def sometimes(**fields):
        return {name: value for name, value in fields.items() if rng.random() < chance}

    biased = np.unique(tokens(1, rng.choice([4, 4 * size])))
    words = [tokens(1, 3) for _ in range(rng.integers(1, 12))]
    eos_ids = rng.permutation(np.unique(tokens(1, 2)))
    fields = {
        "eos_ids": ints(eos_ids),
        "end_ids": ints(np.unique(tokens(0, 2) + eos_ids.tolist() * rng.choice([0, 1, 1]))),
        "seed": int(rng.integers(2**64, dtype=np.uint64)),
        **sometimes(
            max_tokens=int(rng.integers(3, 7)),
            min_tokens=int(rng.integers(1, 4)),
            bias=Bias(ints(biased), rng.normal(0, 3, len(biased)).astype(np.float32)),
            repetition_penalty=rng.uniform(0.5, 2),
            frequency_penalty=rng.uniform(-2, 2),
            presence_penalty=rng.uniform(-2, 2),
            allowed=plain.pack(known & (rng.random(size) < rng.choice([3 / size, 0.5, 0.9]))),
            bad_words=BadWords(ints(np.concatenate(words)), ints(np.cumsum([0, *map(len, words)]))),
            no_repeat_ngram_size=int(rng.integers(1, 4)),
            prompt_logprobs=int(rng.integers(MAX_LOGPROBS + 1)),
        ),
    }
    if rng.random() < chance:
        fields |= {"normalise": True, "logprobs": int(rng.choice([-1, 0, 3, MAX_LOGPROBS]))}
    constraint = rng.choice(["none", "trie", "grammar"], p=[1 - 1.4 * chance, 0.7 * chance, 0.7 * chance])
    if constraint == "trie":
        items = [tokens(rng.random() > 0.05, 4) for _ in range(rng.choice([2, 10, 80]))]
        fields["trie"] = trie_of(items[::2], closed=[*items[1::2], [*items[0], 3]])
    fields["has_grammar"] = bool(constraint == "grammar")
    fields |= sometimes(first_token=tokens(1, 1)[0])
    if constraint == "none":
        fields |= sometimes(last_token=int(eos_ids[0]))

    if rng.random() < 0.5:
        if constraint == "none" and rng.random() < 2 * chance:
            fields["stops"] = _random_stops(rng, size)
        return beams(tokens(1, 14), int(rng.choice([1, 2, 3, 5, 9])), **fields)
    if rng.random() < 0.5:
        top_k = int(rng.choice([1, 2, 5, size - 1]))
        fields |= sometimes(top_k=top_k, top_p=rng.uniform(0.05, 1), min_p=rng.uniform(0, 0.5))
        fields["temperature"] = rng.uniform(0.3, 2)
    return samples(tokens(1, 14), int(rng.choice([1, 1, 3])), **fields)


def _random_stops(rng, size, states=9):
    starts = np.cumsum([0, *rng.integers(5, size=size)])
    token_bytes = TokenBytes(rng.integers(256, size=starts[-1], dtype=np.uint8), ints(starts))
    return StopTable(ints(rng.integers(states, size=(states, 256))), np.arange(states) == states - 1, token_bytes)
