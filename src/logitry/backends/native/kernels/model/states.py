"""From the ids of a step's recurrent states to runs over their places in memory."""

from logitry.backends.native.kernels.language import kernel
from logitry.backends.native.records.batch import GroupRecord
from logitry.backends.native.records.states import States

_NO_ROW = -1


@kernel
def begin_runs(states: States, span_count: int) -> None:
    states.chain_starts[0], states.chain_starts[1], states.chain_count = 0, span_count, 1


@kernel
def add_span_run(states: States, number: int, first_token: int, count: int) -> None:
    run, ids = states.runs + number, states.spans + 2 * number
    run.first, run.count, run.read, run.write = first_token, count, states.places[ids[0]], states.places[ids[1]]


@kernel
def add_row_runs(states: States, group: GroupRecord, first_token: int) -> None:
    """A fork copies nothing. A parent's last child takes over its place, and the others those that nobody reads."""
    places, heirs, unread = states.places, states.heirs, states.unread
    reads, writes = states.reads + group.first_row, states.writes + group.first_row
    start = states.chain_starts[states.chain_count]
    runs = states.runs + start
    for beam in range(group.width):
        heirs[places[writes[beam]]] = _NO_ROW
    for beam in range(group.live):
        run = runs + beam
        run.first, run.count, run.read = first_token + beam, 1, places[reads[beam]]
        heirs[run.read] = beam
    if group.width > 1 and group.generated:  # else the parent is the row itself, or a prompt that others read too
        count = 0
        for beam in range(group.width):
            if heirs[places[writes[beam]]] == _NO_ROW:
                unread[count], count = places[writes[beam]], count + 1
        taken = 0
        for beam in range(group.width):
            if beam < group.live and heirs[(runs + beam).read] == beam:
                places[writes[beam]] = (runs + beam).read
            else:
                places[writes[beam]], taken = unread[taken], taken + 1
    for beam in range(group.live):
        (runs + beam).write = places[writes[beam]]
    if group.verifies <= 1:  # a proposed token goes on in the chain of the one before it
        states.chain_count += 1
    states.chain_starts[states.chain_count] = start + group.live
