"""A step's last phase: log each group's candidates, and make the best that go on its next rows."""

from logitry.backends.native.constants import COUNT_TASKS
from logitry.backends.native.kernels.language import copy_bytes, kernel
from logitry.backends.native.kernels.ranking import key_index, key_score
from logitry.backends.native.kernels.shaping import forced_token, is_exhausted
from logitry.backends.native.memory import Ints
from logitry.backends.native.records.batch import ControlsRecord, Group, TableRecord
from logitry.backends.native.records.selection import Log, Selector
from logitry.backends.protocol import NO_TOKEN

_ROWS_PER_TASK = 32


@kernel
def _find(ascending: Ints, low: int, high: int, token: int) -> int:
    """The token's index, or -1."""
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] == token:
            return middle
        low, high = (middle + 1, high) if ascending[middle] < token else (low, middle)
    return -1


@kernel
def _log_candidate(
    table: TableRecord, log: Log, group: Group, controls: ControlsRecord, place: int, parent: int, token: int
) -> None:
    row = group.first_row + parent
    node, state = table.nodes[row], table.stop_states[row]
    was_free = forced_token(group, controls) == NO_TOKEN
    ended = _find(controls.end_ids, 0, controls.end_count, token) >= 0
    ended |= was_free and is_exhausted(table, controls, row)
    if controls.first_child and was_free and not ended:
        node = _find(controls.node_tokens, controls.first_child[node], controls.first_child[node + 1], token)
    if controls.stop_next and not ended:
        for i in range(controls.token_starts[token], controls.token_starts[token + 1]):
            state = controls.stop_next[256 * state + controls.token_bytes[i]]
            ended |= controls.stop_completes[state] != 0 and group.generated >= controls.min_tokens
    log.tokens[place], log.parents[place], log.nodes[place], log.stop_states[place] = token, parent, node, state
    log.ended[place] = ended or group.generated + 1 >= controls.max_tokens


@kernel
def _inherit(table: TableRecord, log: Log, group: Group, own: Ints) -> None:
    """Give each next row its parent's entries of the tokens or the slots. The KV itself stays where it is."""
    rows, before, stride = own + group.own_start, table.spare + group.own_start, group.own_stride
    copy_bytes(before, rows, 4 * group.width * stride)
    place = group.first_candidate
    for beam in range(group.live):
        while log.ended[place]:
            place += 1
        copy_bytes(rows + beam * stride, before + log.parents[place] * stride, 4 * group.generated)
        place += 1


@kernel
def advance(selector: Selector, task: int, thread: int) -> int:
    table, states, log = selector.batch.table, selector.batch.states, selector.log
    if task == COUNT_TASKS:
        return -(-table.row_count // _ROWS_PER_TASK)
    for number in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, table.row_count)):
        group, controls = table.groups + number, table.controls + number
        if not group.live:
            continue
        first, end = group.first_candidate, group.first_candidate + table.kept[number]
        table.kept[number] = going_on = 0
        for place in range(first, end):
            parent, token = divmod(key_index(table.keys[place]), selector.padded)
            _log_candidate(table, log, group, controls, place, parent, token)
            log.sums[place] = key_score(table.keys[place])
            if not log.ended[place]:
                going_on += 1
        for place in range(end, first + controls.candidates):
            log.tokens[place] = NO_TOKEN
        group.live = min(going_on, group.width)
        if group.width > 1:
            _inherit(table, log, group, table.tokens)
            _inherit(table, log, group, table.slots)
        beam = 0
        for place in range(first, end):
            if not log.ended[place] and beam < group.live:
                row = group.first_row + beam
                table.tokens[group.own_start + beam * group.own_stride + group.generated] = log.tokens[place]
                table.sums[row], table.nodes[row] = log.sums[place], log.nodes[place]
                table.stop_states[row] = log.stop_states[place]
                if states.places:
                    states.reads[row] = states.writes[group.first_row + log.parents[place]]
                beam += 1
        group.generated += 1
    return 0
