import random

from hypothesis import given
from hypothesis import strategies as st

from logitry.engine.speculation.suffixes import LONGEST_MATCH, NO_MATCH, EarlierOutputs, as_text, match_within

TOKENS = st.sampled_from([0, 1, 0xD800, 262_143])


def shared_end(first, second):
    pairs = zip(first[::-1][:LONGEST_MATCH], second[::-1], strict=False)
    return next((count for count, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))


@given(st.lists(TOKENS, min_size=1, max_size=60), st.integers(1, 3), st.integers(0, 5))
def test_the_match_within_a_text_is_the_latest_of_the_longest(tokens, repeats, most):
    tokens = tokens * repeats
    length, end = max([(shared_end(tokens, tokens[:end]), end) for end in range(len(tokens))])
    assert match_within(as_text(tokens), most) == ((length, (tokens[end:] * 5)[:most]) if length else NO_MATCH)


@given(st.lists(st.lists(TOKENS, min_size=2, max_size=90), max_size=8), st.lists(TOKENS, min_size=1, max_size=32))
def test_a_full_ring_reports_only_what_an_output_held(outputs, tail):
    index = EarlierOutputs(capacity_bits=6)
    for output in outputs:
        index.add(output, scope=7)
    length, following = index.match(tail, 4, scope=7)
    assert not length or any(as_text([*tail[-length:], *following]) in as_text(output) for output in outputs)


def test_recent_outputs_are_found_and_old_ones_forgotten():
    rng, index = random.Random(0), EarlierOutputs(capacity_bits=12)
    outputs = [[rng.randrange(100_000) for _ in range(50)] for _ in range(400)]
    for output in outputs:
        index.add(output, scope=7)
    found = [index.match(output[:20], 99, scope=7) == (20, output[20:]) for output in outputs[-80:]]
    assert sum(found) >= 72  # hashes collide
    assert all(index.match(output[:20], 99, scope=7).length < 2 for output in outputs[:300])
