import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.contract.controls import TokenBytes
from logitry.text.stops import StopStrings

WORDS = st.text("abé", min_size=1, max_size=4)


@settings(max_examples=200)
@given(stops=st.lists(WORDS, min_size=1, max_size=5), text=st.text("abcé", max_size=24), size=st.integers(1, 5))
def test_the_automaton_equals_plain_searching(stops, text, size):
    automaton, data, state = StopStrings(tuple(stops)), text.encode(), 0
    table = automaton.table(TokenBytes(np.zeros(0, np.uint8), np.zeros(1, np.int32)))
    longest_first = sorted(set(stops), key=lambda stop: -len(stop.encode()))
    beginnings = {stop.encode()[:length] for stop in stops for length in range(len(stop.encode()))}
    for start in range(0, len(data), size):
        piece, table_state, completions = data[start : start + size], state, []
        state, matches = automaton.scan(state, piece)
        ends = range(1, len(piece) + 1)
        assert matches == [(end, s) for end in ends for s in longest_first if data[: start + end].endswith(s.encode())]
        assert automaton.held(state) == max(len(part) for part in beginnings if data[: start + size].endswith(part))
        for end, byte in enumerate(piece, 1):
            table_state = table.next_state[table_state, byte]
            completions += [end] * bool(table.completes[table_state])
        assert table_state == state and completions == sorted({end for end, _ in matches})
