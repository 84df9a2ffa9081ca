"""The bans that go by an output's text: banned strings, and required ones."""

from logitry.backends.native.kernels.language import LANES, f32, kernel
from logitry.backends.native.kernels.selection.matching import find, last_token, next_match
from logitry.backends.native.kernels.selection.penalties import BANNED
from logitry.backends.native.kernels.selection.ranking import key_index, key_score, make_key, row_max
from logitry.backends.native.kernels.vectors import splat, store
from logitry.backends.native.memory import Floats, Ints, Longs
from logitry.backends.native.records.batch import GroupRecord, TableRecord
from logitry.backends.native.records.controls import BannedRecord, ControlsRecord, RequiredRecord
from logitry.contract.controls import NO_TOKEN

_PLENTY = 1 << 30


@kernel
def ban_strings(banned: BannedRecord, own: Ints, generated: int, recent: Ints, shaped: Floats) -> None:
    spelling, count = banned.token_bytes, 0  # `recent` has the last bytes, last first
    while generated and count < banned.longest - 1:
        generated -= 1
        start, stop = spelling.starts[own[generated]], spelling.starts[own[generated] + 1]
        while stop > start and count < banned.longest - 1:
            stop, count = stop - 1, count + 1
            recent[count - 1] = spelling.data[stop]
    for size in range(1, count + 1):
        node, left = 0, size
        while left and node >= 0:
            left -= 1
            edge = find(banned.edges, banned.first_edge[node], banned.first_edge[node + 1], 256 * node + recent[left])
            node = banned.targets[edge] if edge >= 0 else -1
        if node >= 0:
            for number in range(banned.first_range[node], banned.first_range[node + 1]):
                for place in range(banned.ranges[2 * number], banned.ranges[2 * number + 1]):
                    shaped[banned.by_text[place]] = BANNED


@kernel
def is_thinking(table: TableRecord, controls: ControlsRecord, row: int) -> bool:
    return controls.has_grammar != 0 and table.thinking[row] != 0


@kernel
def needed_after(required: RequiredRecord, found: int) -> int:
    needed = 0
    for entry in range(required.count):
        if not found >> entry & 1:
            needed += required.costs[entry]
    return needed


@kernel
def next_route(required: RequiredRecord, own: Ints, generated: int, found: int, start: int) -> tuple[int, int]:
    """The first from `start` on that applies and leads to a missing entry, or -1; and what its token needs."""
    route = next_match(required.routes, own, generated, start)
    while route >= 0 and found >> required.entries[route] & 1:
        route = next_match(required.routes, own, generated, route + 1)
    if route < 0:
        return -1, 0
    return route, needed_after(required, found | 1 << required.entries[route]) + int(required.routes.values[route])


@kernel
def require_strings(
    table: TableRecord,
    controls: ControlsRecord,
    group: GroupRecord,
    beam: int,
    count: int,
    keys: Longs,
    shaped: Floats,
) -> None:
    required, row, generated = controls.required, group.first_row + beam, group.generated
    own, found = table.tokens + (group.own_start + beam * group.own_stride), (table.progress + row).found
    needed = needed_after(required, found)
    if not needed:
        return
    best_end, progress = f32(BANNED), table.progress + row
    for i in range(controls.end_count):
        best_end, shaped[controls.end_ids[i]] = max(best_end, shaped[controls.end_ids[i]]), BANNED
    if is_thinking(table, controls, row):
        return
    if not controls.keeps_banks and best_end > BANNED and best_end > row_max(shaped, count):
        progress.wanted_to_end = 1
    room = controls.max_tokens - generated - (1 if controls.last_token == NO_TOKEN else 2)
    is_eager = required.is_eager != 0 or progress.wanted_to_end != 0
    most = room if needed > room else _PLENTY
    route, by_route = next_route(required, own, generated, found, 0 if is_eager else required.routes.count)
    while route >= 0:
        if shaped[last_token(required.routes, route)] > BANNED and by_route <= room:
            most = min(most, by_route)
        route, by_route = next_route(required, own, generated, found, route + 1)
    if most == _PLENTY:
        return
    kept = 0
    route, by_route = next_route(required, own, generated, found, 0)
    while route >= 0:
        token = last_token(required.routes, route)
        if by_route <= most and shaped[token] > BANNED:
            keys[kept], shaped[token], kept = make_key(shaped[token], token), BANNED, kept + 1
        route, by_route = next_route(required, own, generated, found, route + 1)
    for i in range(0, count, LANES):
        store(shaped + i, splat(BANNED))
    for i in range(kept):
        shaped[key_index(keys[i])] = key_score(keys[i])
