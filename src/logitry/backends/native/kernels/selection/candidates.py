"""Writing a group's candidates into the step's log."""

from logitry.backends.native.kernels.language import kernel
from logitry.backends.native.kernels.selection.matching import find, scanned
from logitry.backends.native.kernels.selection.ranking import key_index, key_score, make_key, partition_keys, sort_keys
from logitry.backends.native.kernels.selection.shaping import forced_token, is_exhausted
from logitry.backends.native.kernels.selection.strings import is_thinking
from logitry.backends.native.memory import Ints
from logitry.backends.native.records.batch import Extensions, GroupRecord, TableRecord
from logitry.backends.native.records.controls import ControlsRecord
from logitry.backends.native.records.selection import Log, Selector
from logitry.contract.controls import NO_TOKEN

_PLACE_BITS = 26  # of an extension among its group's
_BANK_BITS = 16


@kernel
def _log_candidate(
    table: TableRecord, log: Log, group: GroupRecord, controls: ControlsRecord, place: int, parent: int, token: int
) -> None:
    row = group.first_row + parent
    before, after = table.progress + row, log.progress + place
    after.node, after.scan, after.found, after.wanted_to_end = (
        before.node,
        before.scan,
        before.found,
        before.wanted_to_end,
    )
    was_free = forced_token(group, controls) == NO_TOKEN
    ended = find(controls.end_ids, 0, controls.end_count, token) >= 0
    ended |= was_free and is_exhausted(table, controls, row)
    if bool(controls.trie) and was_free and not ended:
        edges = controls.trie.edges
        after.node = find(edges.tokens, edges.first_child[before.node], edges.first_child[before.node + 1], token)
    if bool(controls.automaton) and not ended and not is_thinking(table, controls, row):
        after.scan, found = scanned(controls.automaton, before.scan, token)
        if controls.required:
            after.found |= found
        else:
            ended = found != 0 and group.generated >= controls.min_tokens
    log.tokens[place], log.parents[place] = token, parent
    log.ended[place] = ended or group.generated + 1 >= controls.max_tokens


@kernel
def log_best(selector: Selector, number: int) -> int:
    """The candidates that the group's rows have merged. Returns where they end in the log."""
    table, log = selector.batch.table, selector.log
    group, controls = table.groups + number, table.controls + number
    end, table.kept[number] = group.first_candidate + table.kept[number], 0
    for place in range(group.first_candidate, end):
        parent, token = divmod(key_index(table.keys[place]), selector.padded)
        _log_candidate(table, log, group, controls, place, parent, token)
        after = log.progress + place
        after.sum, after.priority, after.beam_group = key_score(table.keys[place]), 0, 0
    return end


@kernel
def _rank_extensions(table: TableRecord, number: int, beam_group: int, penalty: float, taken: Ints) -> int:
    """Sort the keys of those that the beam group ranks, and return how many there are."""
    group, controls, first = table.groups + number, table.controls + number, table.extensions + number
    keys, count = first.keys, 0
    for beam in range(group.live):
        if not group.generated or (table.progress + (number + beam)).beam_group == beam_group:
            for place in range(beam * first.spacing, beam * first.spacing + (first + beam).count):
                extension = first.entries + place
                keys[count], count = make_key(extension.priority - penalty * taken[extension.token], place), count + 1
    kept = min(count, controls.candidates // controls.num_beam_groups)
    if kept < count:
        partition_keys(keys, count, kept)
    for i in range(kept, count):
        if (first.entries + key_index(keys[i])).is_ranked:
            keys[kept], kept = keys[i], kept + 1
    sort_keys(keys, kept)
    return kept


@kernel
def _deal_among_banks(first: Extensions, count: int, width: int, banks: int) -> None:
    """Sort the keys again, as StepLog says. They keep their index and lose their score."""
    keys, sizes = first.keys, first.keys + width * first.spacing
    for bank in range(banks):
        sizes[bank] = 0
    for i in range(count):
        place = key_index(keys[i])
        bank = (first.entries + place).needed
        turn = (sizes[bank] << _BANK_BITS | bank) + 1 if i else 0
        keys[i], sizes[bank] = ~(turn << _PLACE_BITS | place), sizes[bank] + 1
    sort_keys(keys, count)


@kernel
def log_pruned(selector: Selector, number: int, thread: int) -> int:
    """Choose among the extensions for each beam group in turn. Returns where the candidates end in the log."""
    table, log, taken = selector.batch.table, selector.log, selector.counts + thread * selector.padded
    group, controls, first = table.groups + number, table.controls + number, table.extensions + number
    size, end = group.width // controls.num_beam_groups, group.first_candidate
    penalty = controls.diversity_penalty if forced_token(group, controls) == NO_TOKEN else 0
    is_last_step = group.generated + 1 >= controls.max_tokens
    for beam_group in range(controls.num_beam_groups):
        count, start, going_on = _rank_extensions(table, number, beam_group, penalty, taken), end, 0
        if controls.keeps_banks:
            _deal_among_banks(first, count, group.width, controls.required.most_needed + 1)
        for i in range(count):
            if going_on == size:
                break
            place = ~first.keys[i] & (1 << _PLACE_BITS) - 1
            extension, after = first.entries + place, log.progress + end
            _log_candidate(table, log, group, controls, end, place // first.spacing, extension.token)
            after.sum, after.beam_group = extension.sum - penalty * taken[extension.token], beam_group
            after.priority = extension.priority - penalty * taken[extension.token]
            log.scores.logprobs[end], log.scores.ranks[end] = extension.logprob, extension.rank
            if not log.ended[end]:
                going_on, end = going_on + 1, end + 1
            elif i < size:
                end += 1
        for place in range(start, end):
            is_cut_off = is_last_step and find(controls.end_ids, 0, controls.end_count, log.tokens[place]) < 0
            if is_cut_off or not log.ended[place]:
                taken[log.tokens[place]] += 1
    for place in range(group.first_candidate, end):
        taken[log.tokens[place]] = 0
    return end
