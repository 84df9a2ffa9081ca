"""The searches that shortlist. The device finds what each beam offers, and the host chooses among that."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logitry.backends.controls import NO_TOKEN, Controls
from logitry.backends.torch import ranking
from logitry.backends.torch.batch import Batch
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.portable.drawing import random_words
from logitry.backends.torch.portable.shaping import exhausted_rows, forced_tokens
from logitry.backends.torch.portable.steering import PLENTY, Steering

_WORD = 0xFFFFFFFF


class _Offer(NamedTuple):
    beam: int
    token: int
    sum: float
    priority: float
    needed: int = 0
    is_ranked: bool = False  # whatever its sum


class _Row(NamedTuple):
    generated: int
    live: int
    team: int
    scan: int
    found: int
    is_forced: int
    is_exhausted: int


class Shortlists:
    def __init__(self, batch: Batch, memory: Memory) -> None:
        host = batch.host
        self._batch, self._memory = batch, memory
        self._leaders = np.flatnonzero((host.beam == 0) & (host.live > 0) & (host.shortlists > 0)).tolist()
        self._keys = memory.upload(np.stack([random_words(batch, attempt) for attempt in (0, 1)], 2).astype(np.int64))

    def choose(self, scores: Tensor, step: int, steering: Steering) -> None:
        batch, table = self._batch, self._batch.rows
        flags = forced_tokens(batch) != NO_TOKEN, exhausted_rows(batch)
        columns = table.generated, table.live, table.teams, table.scans, table.found, *(flag.long() for flag in flags)
        states = [_Row(*values) for values in torch.stack(columns, 1).tolist()]
        for leader in self._leaders:
            if live := states[leader].live:
                controls, width, rows = (
                    batch.controls[leader],
                    int(batch.host.width[leader]),
                    slice(leader, leader + live),
                )
                offers = self._offers(controls, width, rows, scores[rows], step)
                if controls.keeps_banks:
                    offers = self._with_routes(controls, rows, scores[rows], offers, states[rows], steering)
                self._write(leader, _shortlist(controls, width, offers, states[rows]))

    def _offers(self, controls: Controls, width: int, rows: slice, scores: Tensor, step: int) -> list[list[_Offer]]:
        table, teams = self._batch.rows, controls.num_beam_groups
        most, before = controls.candidates // teams + width - width // teams, table.sums[rows, None]
        each = torch.arange(len(scores), device=scores.device)[:, None]
        if controls.temperature:  # Kool's truncated Gumbels, as the times of arrival in a race
            tempered = (scores - scores.amax(1, keepdim=True)) * table.inverse_temperature[rows, None]
            logprobs = tempered.log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)
            noisy, tokens = ranking.best(
                logprobs + _gumbels(self._keys[step, rows], scores.shape[1]), each, each >= 0, most
            )
            waits = torch.log1p(-(noisy - noisy[:, :1]).exp()) - noisy - before
            sums, priorities = (
                before + logprobs.gather(1, tokens),
                -torch.logaddexp(-table.priorities[rows, None], waits),
            )
        else:
            sums, tokens = ranking.best(scores + before, each, each >= 0, most)
            priorities = sums
        return [
            [_Offer(beam, *values) for values in zip(*listed, strict=True) if values[1] > -np.inf]
            for beam, listed in enumerate(zip(tokens.tolist(), sums.tolist(), priorities.tolist(), strict=True))
        ]

    def _with_routes(
        self,
        controls: Controls,
        rows: slice,
        scores: Tensor,
        offers: list[list[_Offer]],
        states: list[_Row],
        steering: Steering,
    ) -> list[list[_Offer]]:
        required = controls.required
        assert required is not None
        users, needs = steering.needs[required]
        by_route = needs.by_route[users.index(rows.start) :][: len(states)]
        places = ((by_route < PLENTY) & (scores > -torch.inf)).nonzero(as_tuple=True)
        sums = (scores + self._batch.rows.sums[rows, None])[places]
        merged = [
            {offer.token: offer._replace(needed=PLENTY, is_ranked=not i) for i, offer in enumerate(each)}
            for each in offers
        ]
        for beam, token, total, needed in zip(
            *(part.tolist() for part in (*places, sums, by_route[places])), strict=True
        ):
            merged[beam][token] = _Offer(beam, token, total, total, needed, True)

        def after_its_text(offer: _Offer) -> _Offer:
            state = states[offer.beam]
            thinks = self._batch.host_thinking[rows.start + offer.beam]
            found = state.found if thinks else required.automaton.after(state.scan, state.found, offer.token)[1]
            needed = sum(cost for entry, cost in enumerate(required.costs.tolist()) if not found >> entry & 1)
            return offer._replace(needed=min(offer.needed, needed))

        return [list(map(after_its_text, each.values())) for each in merged]

    def _write(self, leader: int, chosen: list[tuple[int, _Offer]]) -> None:
        log, first = self._batch.log, int(self._batch.host.first_candidate[leader])
        entries = [(team, *offer[:4]) for team, offer in chosen]
        for column, values in zip(
            (log.teams, log.parents, log.tokens, log.sums, log.priorities), zip(*entries, strict=True), strict=False
        ):
            column[first : first + len(values)] = column.new_tensor(values)


def _shortlist(
    controls: Controls, width: int, offers: list[list[_Offer]], states: list[_Row]
) -> list[tuple[int, _Offer]]:
    """Each candidate with its team, as StepLog says."""
    teams, first, ends = controls.num_beam_groups, states[0], set(controls.end_ids.tolist())
    size, ranked = width // teams, controls.candidates // teams
    penalty = 0 if first.is_forced else controls.diversity_penalty
    is_last_step = first.generated + 1 >= controls.max_tokens
    chosen: list[tuple[int, _Offer]] = []
    taken: Counter[int] = Counter()
    for team in range(teams):
        own = [
            offer._replace(sum=offer.sum - lost, priority=offer.priority - lost)
            for state, each in zip(states, offers, strict=True)
            if state.team == team or not first.generated
            for offer in each
            for lost in [penalty * taken[offer.token]]
        ]
        own.sort(key=lambda offer: -offer.priority)
        own = own[:ranked] + [offer for offer in own[ranked:] if offer.is_ranked]
        going_on: list[int] = []
        for place, offer in enumerate(_dealt_among_banks(own) if controls.keeps_banks else own):
            is_final = states[offer.beam].is_exhausted and not first.is_forced
            stops = controls.stops if first.generated >= controls.min_tokens else None
            is_final = is_final or bool(stops and stops.after(states[offer.beam].scan, 0, offer.token)[1])
            ended = offer.token in ends or is_final or is_last_step
            if len(going_on) < size and (place < size or not ended):
                chosen.append((team, offer))
                going_on += [] if ended else [offer.token]
        cut_off = [offer.token for owner, offer in chosen if owner == team and offer.token not in ends]
        taken.update(cut_off if is_last_step else going_on)
    return chosen


def _dealt_among_banks(offers: list[_Offer]) -> list[_Offer]:
    sizes: Counter[int] = Counter()
    turns = []
    for place, offer in enumerate(offers):
        turns.append((place > 0, sizes[offer.needed], offer.needed, offer))
        sizes[offer.needed] += 1
    return [offer for *_, offer in sorted(turns)]


def _gumbels(keys: Tensor, columns: int) -> Tensor:
    """For each token of each row, by hashing its id with the row's two random words."""
    words = torch.arange(columns, device=keys.device)
    for key in keys[:, :1], keys[:, 1:], 0:
        words = (words ^ key ^ words >> 15) * 0x2C1B3C6D & _WORD
        words ^= words >> 16
    return -(-torch.log1p(-((words + 0.5) / 2**32).clamp(max=1 - 2**-24))).log()
