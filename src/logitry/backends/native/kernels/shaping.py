"""Bias, penalties and bans: from a row's logits to the scores that it selects by."""

import math

from logitry.backends.controls import NO_TOKEN
from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import LANES, copy_bytes, f32, kernel
from logitry.backends.native.kernels.vectors import keep_lanes, load, splat, store
from logitry.backends.native.memory import Floats, Ints
from logitry.backends.native.records.batch import SCORED, Choice, ControlsRecord, Group, TableRecord
from logitry.backends.native.records.selection import Selector

BANNED = -math.inf
_LARGEST = 1e34  # a penalty must not turn a legal score into an infinite one


@kernel
def _has_bit(mask: Ints, place: int) -> bool:
    return mask[place >> 5] >> (place & 31) & 1 != 0


@kernel
def is_exhausted(table: TableRecord, controls: ControlsRecord, row: int) -> bool:
    if controls.first_child:
        return not _has_bit(controls.node_goes_on, table.nodes[row])
    return controls.has_grammar != 0 and table.exhausted[row] != 0


@kernel
def forced_token(group: Group, controls: ControlsRecord) -> int:
    if controls.last_token != NO_TOKEN and group.generated + 1 == controls.max_tokens:
        return controls.last_token
    return NO_TOKEN if group.generated else controls.first_token


@kernel
def _is_satisfied(table: TableRecord, controls: ControlsRecord, row: int) -> bool:
    if controls.first_child:
        return _has_bit(controls.node_satisfied, table.nodes[row])
    return table.satisfied[row] != 0


@kernel
def _permitted(selector: Selector, controls: ControlsRecord) -> Ints:
    return controls.allowed if controls.allowed else selector.known


@kernel
def _legal_scores(
    selector: Selector,
    controls: ControlsRecord,
    row: int,
    logits: Floats,
    peak: float,
    log_total: float,
    shaped: Floats,
) -> None:
    table, permitted, words = selector.batch.table, _permitted(selector, controls), (selector.vocabulary + 31) >> 5
    exhausted, dense = is_exhausted(table, controls, row), 0
    if not exhausted and not controls.first_child:
        mask, dense = table.masks + row * words if controls.has_grammar else permitted, 32 * words
        for word in range(words):
            bits = permitted[word] & mask[word]
            for i in range(0, 32, LANES):
                scores = load(logits + (32 * word + i)) - peak - log_total
                store(shaped + (32 * word + i), keep_lanes(scores, bits >> i, BANNED))
    for i in range(dense, selector.padded, LANES):
        store(shaped + i, splat(BANNED))
    if exhausted:
        for i in range(controls.eos_count):
            shaped[controls.eos_ids[i]] = logits[controls.eos_ids[i]] - peak - log_total
        return
    if controls.first_child:
        for child in range(controls.first_child[table.nodes[row]], controls.first_child[table.nodes[row] + 1]):
            token = controls.node_tokens[child]
            is_open = _has_bit(controls.node_satisfied, child) or _has_bit(controls.node_goes_on, child)
            if is_open and _has_bit(permitted, token):
                shaped[token] = logits[token] - peak - log_total
    if controls.first_child or controls.has_grammar:
        for i in range(controls.end_count):
            token = controls.end_ids[i]
            is_legal = _is_satisfied(table, controls, row) and _has_bit(permitted, token)
            shaped[token] = logits[token] - peak - log_total if is_legal else f32(BANNED)


@kernel
def _penalise(
    controls: ControlsRecord, history: Ints, prompt_length: int, length: int, counts: Ints, shaped: Floats
) -> None:
    repetition = controls.repetition_penalty
    start = prompt_length if repetition == 1 else 0
    for i in range(start, length):  # the low bit says seen, and the rest how often in the output
        counts[history[i]] = (counts[history[i]] | 1) + (2 if i >= prompt_length else 0)
    for i in range(start, length):
        token = history[i]
        score, times = shaped[token], counts[token] >> 1
        if counts[token] and score > BANNED:
            score = min(max(score * repetition if score < 0 else score / repetition, f32(-_LARGEST)), f32(_LARGEST))
            if times:
                score = score - controls.frequency_penalty * f32(times) - controls.presence_penalty
            shaped[token] = score
        counts[token] = 0


@kernel
def _ban_continuation(history: Ints, length: int, phrase: Ints, size: int, shaped: Floats) -> None:
    """Ban the phrase's last token if the history ends with the rest."""
    if size - 1 > length:
        return
    for back in range(1, size):
        if history[length - back] != phrase[size - 1 - back]:
            return
    shaped[phrase[size - 1]] = BANNED


@kernel
def _keep_best(ids: Ints, count: int, shaped: Floats) -> None:
    best, best_score = -1, f32(BANNED)
    for i in range(count):
        if shaped[ids[i]] > best_score or (shaped[ids[i]] == best_score and ids[i] < best):
            best, best_score = ids[i], shaped[ids[i]]
    for i in range(count):
        if ids[i] != best:
            shaped[ids[i]] = BANNED


@kernel
def apply_controls(
    selector: Selector, choice: Choice, logits: Floats, peak: float, log_total: float, thread: int
) -> Floats:
    """Starts from `logits - peak - log_total`. The masks come first, since no bias or penalty lifts a ban."""
    table, shaped = selector.batch.table, selector.shaped + thread * selector.padded
    group, controls = table.groups + choice.group, table.controls + choice.group
    row, length = group.first_row + choice.beam, group.prompt_length + group.generated
    forced = forced_token(group, controls)
    if forced != NO_TOKEN:
        for i in range(0, selector.padded, LANES):
            store(shaped + i, splat(BANNED))
        shaped[forced] = 0
        return shaped
    _legal_scores(selector, controls, row, logits, peak, log_total, shaped)
    bias_ids, bias_values = controls.bias_ids, controls.bias_values
    for i in range(controls.bias_count):
        shaped[bias_ids[i]] += bias_values[i]

    history, ngram = selector.history + thread * selector.max_length, controls.no_repeat_ngram_size
    penalised = controls.repetition_penalty != 1 or controls.frequency_penalty != 0 or controls.presence_penalty != 0
    if penalised or controls.bad_count or ngram:
        own = table.tokens + (group.own_start + choice.beam * group.own_stride)
        copy_bytes(history, table.tokens + group.prompt_start, 4 * group.prompt_length)
        copy_bytes(history + group.prompt_length, own, 4 * group.generated)
    if penalised:
        _penalise(controls, history, group.prompt_length, length, selector.counts + thread * selector.padded, shaped)
    if is_exhausted(table, controls, row):
        _keep_best(controls.eos_ids, controls.eos_count, shaped)
        return shaped

    if group.generated < controls.min_tokens:
        for i in range(controls.end_count):
            shaped[controls.end_ids[i]] = BANNED
    for word in range(controls.bad_count):
        start = controls.bad_starts[word]
        _ban_continuation(history, length, controls.bad_tokens + start, controls.bad_starts[word + 1] - start, shaped)
    for start in range(length - ngram + 1 if ngram else 0):
        _ban_continuation(history, length, history + start, ngram, shaped)
    if controls.beams and (controls.first_child or controls.has_grammar):
        _keep_best(controls.end_ids, controls.end_count, shaped)
    return shaped


@kernel
def _want(selector: Selector, ids: Ints, count: int) -> None:
    for i in range(count):
        selector.wanted[ids[i] // PANEL] = 1


@kernel
def want_logits(selector: Selector, task: int, thread: int) -> int:
    """Mark the panels of the head in which some row has a legal token, or all of them if a row needs them all."""
    if task == COUNT_TASKS:
        return 1
    batch, wanted, words = selector.batch, selector.wanted, (selector.vocabulary + 31) >> 5
    table, choices, needs_all = batch.table, batch.first_choice[batch.output_count], False
    for number in range(choices):
        choice = batch.choices + number
        controls = table.controls + choice.group
        is_restricted = bool(controls.first_child) or bool(controls.allowed) or controls.has_grammar != 0
        needs_all |= choice.beam == SCORED or controls.normalise != 0 or not is_restricted
    for panel in range(selector.padded // PANEL):
        wanted[panel] = needs_all
    for number in range(0 if needs_all else choices):
        choice = batch.choices + number
        controls, row = table.controls + choice.group, (table.groups + choice.group).first_row + choice.beam
        _want(selector, controls.end_ids, controls.end_count)
        _want(selector, controls.eos_ids, controls.eos_count)
        if controls.first_child:
            first = controls.first_child[table.nodes[row]]
            _want(selector, controls.node_tokens + first, controls.first_child[table.nodes[row] + 1] - first)
        else:
            mask = table.masks + row * words if controls.has_grammar else controls.allowed
            for word in range(words):
                wanted[word >> 1] |= mask[word] != 0
    return 0
