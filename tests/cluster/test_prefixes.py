import json
from collections import Counter

import pytest

from logitry.cluster.prefixes import BLOCK_BYTES, Affinity, prefix_marks

LONG = "word " * BLOCK_BYTES


def marks(tenant="", **request):
    return prefix_marks(json.dumps(request).encode(), tenant)


def chat(*contents):
    return [{"role": "user", "content": content} for content in contents]


@pytest.mark.parametrize(
    ("shorter", "longer"),
    [
        ({"prompt": LONG + "a"}, {"seed": 1, "prompt": LONG + "b" * 999}),
        ({"prompt": LONG}, {"prompt": [LONG * 2, "another"]}),
        ({"prompt": [*range(300)]}, {"prompt": [[*range(600)]]}),
        ({"messages": chat(LONG)}, {"messages": chat(LONG, LONG)}),
    ],
)
def test_a_shared_prefix_gives_shared_marks(shorter, longer):
    shared, more = marks(**shorter), marks(**longer)
    assert 0 < len(shared) < len(more)
    assert more[: len(shared)] == shared


def test_marks_differ_from_the_first_difference_on():
    assert not set(marks(prompt="a" + LONG)) & set(marks(prompt="b" + LONG))
    assert not set(marks(messages=chat(LONG))) & set(marks(messages=chat(LONG), tools=[{"type": "function"}]))


@pytest.mark.parametrize("name", ["tenant", "model", "cache_salt", "prompt_cache_key"])
def test_what_shares_no_cache_shares_no_marks(name):
    one, again, other = (set(marks(prompt=LONG, **{name: value})) for value in "aab")
    assert one == again and one and not one & other


@pytest.mark.parametrize("as_sent", [str, lambda text: [{"type": "text", "text": text}]])
def test_a_changing_billing_line_changes_no_mark(as_sent):
    systems = [as_sent(f"x-anthropic-billing-header: cch={number};\n{LONG}") for number in (1, 2)]
    assert marks(system=systems[0]) == marks(system=systems[1]) != []


def test_a_lone_surrogate_is_left_for_the_replica_to_refuse():
    assert marks(prompt=LONG + "\ud800") == []


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b"{}", b'{"prompt":"short"}', b'{"prompt":[]}', b'{"prompt":NaN}', b"[" * 999]
)
def test_a_short_or_bad_request_has_no_marks(body):
    assert prefix_marks(body, "") == []


def test_the_longest_prefix_wins_unless_its_replica_is_overloaded_or_gone():
    affinity = Affinity()
    assert affinity.ranked([1, 2], {"a": 0, "b": 1}) == ["a", "b"]
    assert affinity.ranked([1, 3], {"a": 4, "b": 0}) == ["a", "b"]
    assert affinity.ranked([1, 4], {"a": 5, "b": 0}) == ["b", "a"]
    assert affinity.ranked([1, 2, 5], {"a": 2, "b": 0}) == ["a", "b"]
    assert affinity.ranked([1, 4], {"a": 0, "b": 2}) == ["b", "a"]
    assert affinity.ranked([1, 4], {"a": 1, "c": 0}) == ["c", "a"]


@pytest.mark.parametrize(("shared", "most"), [([], 100), ([1], 120)])
def test_a_burst_is_spread(shared, most):
    affinity, loads = Affinity(), Counter(a=0, b=0, c=0)
    for _ in range(300):
        loads[affinity.ranked(shared, loads)[0]] += 1
    assert max(loads.values()) <= most
