"""A beam search. The backend ranks the candidates; this replays its choice and keeps what has finished."""

from collections.abc import Hashable

import numpy as np

from logitry.backends.controls import has_bits
from logitry.backends.protocol import NO_TOKEN, StepLog
from logitry.constraints.protocol import Matcher
from logitry.contract.outputs import TokenLogprobs
from logitry.engine.group import Group, Job, RowArrays, Step
from logitry.engine.output import Output, Stop, first_stop, is_end_token, no_token_message, token_logprobs
from logitry.engine.pool import Hypothesis, Pool, Trail
from logitry.engine.slots import SlotStore, ints


class BeamSearch(Group):
    def __init__(self, job: Job, width: int) -> None:
        super().__init__(job, 0, width)
        self._pool = Pool(self.request, width)
        self._first_output = Output(self.request)  # holds the tokens on which every hypothesis agrees
        self._grammar_error: str | None = None
        # Of each live beam:
        self._tokens = np.zeros((1, 0), np.int32)
        self._sums = np.zeros(1, np.float32)
        self._total_logprobs = np.zeros(1)
        self._nodes = np.zeros(1, np.int32)
        self._stop_states = np.zeros(1, np.int32)
        self._trails: list[Trail] = [None]
        self._matchers: list[Matcher] = []
        # [width, tokens run or reserved for]. Beams with a common ancestor name the same slots.
        self._slots = np.zeros((width, 0), np.int32)
        self._held = ints()

    def slots_needed(self, steps: int) -> int:
        run = self._tokens_run(0)
        restored = sum(run - shared for _, _, shared in self._tree()) if self._slots.shape[1] < run else 0
        return restored + self.width * max(self._tokens_run(steps) - max(self._slots.shape[1], run), 0)

    def reserve(self, steps: int, store: SlotStore) -> None:
        run = self._tokens_run(0)
        if self._slots.shape[1] < run:
            self._slots = np.zeros((self.width, run), np.int32)
            for beam, neighbour, shared in self._tree():
                self._slots[beam, :shared] = self._slots[neighbour, :shared]
                self._slots[beam, shared:] = self._take(run - shared, store)
                if shared < run:
                    self.missing.append((beam, shared, run))
        if needed := self.slots_needed(steps):
            self._slots = np.hstack([self._slots, self._take(needed, store).reshape(self.width, -1)])

    def _take(self, count: int, store: SlotStore) -> np.ndarray:
        self._held += (taken := store.take(count))
        return np.array(taken, np.int32)

    def _tree(self) -> list[tuple[int, int, int]]:
        """(beam, an earlier beam, how many tokens they share), so that each node of the tree is counted once."""
        order = np.lexsort(self._tokens.T[::-1])
        ordered = self._tokens[order]
        shared = (ordered[1:] != ordered[:-1]).argmax(axis=1)
        return list(zip(order.tolist(), np.roll(order, 1).tolist(), [0, *shared.tolist()], strict=True))

    def release(self, store: SlotStore) -> None:
        store.give(self._held)
        self._slots, self._held = self._slots[:, :0], ints()
        self.missing.clear()

    def settle(self, store: SlotStore) -> None:
        self._slots, self.reach = self._slots[:, : self._tokens_run(0)], self.generated
        held = np.array(self._held, np.int32)
        alive = np.isin(held, self._slots[: self.live])
        store.give(ints(held[~alive]))
        self._held = ints(held[alive])

    def lay_out(self, start: int, stop: int, arrays: RowArrays) -> None:
        for target, source in ((arrays.tokens, self._tokens[:, start:]), (arrays.slots, self._slots[:, start:])):
            padded = np.zeros((self.width, stop - start), np.int32)
            padded[: len(source), : source.shape[1]] = source
            target.frombytes(padded.tobytes())
        padding = [0] * (self.width - self.live)
        arrays.sums.extend(self._sums.tolist() + padding)
        arrays.nodes.extend(self._nodes.tolist() + padding)
        arrays.stop_states.extend(self._stop_states.tolist() + padding)

    def matchers(self) -> list[Matcher]:
        self._matchers = self._matchers or [self.request.start_matcher()]
        return self._matchers

    def commit(self, step: Step) -> bool:
        for row in range(self.first_row, self.first_row + self.live) if step.grammar_errors else ():
            self._grammar_error = step.grammar_errors.get(row, self._grammar_error)
        log, first = step.log, self.first_candidate
        last = first + self.request.controls.candidates
        last -= step.tokens[first:last].count(NO_TOKEN)
        ended = log.ended[first:last].tolist()
        chosen = self._going_on(ended)
        stops, stop_states = self._constrained_stops(step, last)
        for place in stops:
            ended[place - first] = True
        going_on = self._going_on(ended) if stops else chosen
        if finished := [place for place, end in enumerate(ended[: self.width], first) if end]:
            self._pool.add([self._hypothesis(step, place, stops.get(place)) for place in finished])
        if not going_on or self._pool.is_final(float(log.sums[going_on[0]]), self.generated + 1):
            self.generated += 1
            self._complete()
            return False
        self._advance(log, np.array(going_on))
        if stop_states:
            self._stop_states = np.array([stop_states[place - first] for place in going_on], np.int32)
        if self.request.stream and self._add_agreed_tokens():
            self.request.deltas.append(self._first_output.delta(0))
        if going_on != chosen and self.states:  # the backend may have gone on with other beams
            self.lose_states()
        return going_on == chosen

    def _going_on(self, ended: list[bool]) -> list[int]:
        return [place for place, end in enumerate(ended, self.first_candidate) if not end][: self.width]

    def _constrained_stops(self, step: Step, last: int) -> tuple[dict[int, Stop], list[int]]:
        """Whether a stop string counts depends on the constraint, so the backend cannot tell."""
        request = self.request
        stops: dict[int, Stop] = {}
        states: list[int] = []
        if request.stops is None or request.constraint is None:
            return stops, states
        for place in range(self.first_candidate, last):
            token, parent = step.tokens[place], step.log.parents[place]
            state, matches = request.stops.scan(int(self._stop_states[parent]), request.pieces[token])
            states.append(state)
            if matches and not self._is_end(step, place):
                tokens = [*self._tokens[parent].tolist(), token]
                if stop := first_stop(request, tokens, self._text(tokens), matches):
                    stops[place] = stop
        return stops, states

    def _is_end(self, step: Step, place: int) -> bool:
        return is_end_token(self.request, step.tokens[place], step.nodes[place] != self._nodes[step.log.parents[place]])

    def _text(self, tokens: list[int]) -> bytes:
        return b"".join(map(self.request.pieces.__getitem__, tokens))

    def _hypothesis(self, step: Step, place: int, stop: Stop | None) -> Hypothesis:
        controls, parent = self.request.controls, step.log.parents[place]
        tokens, is_end = [*self._tokens[parent].tolist(), step.tokens[place]], self._is_end(step, place)
        identity: Hashable = None
        if controls.has_grammar:
            identity = self._text(tokens[: len(tokens) - is_end])
        elif controls.trie is not None:
            node = stop.node if stop else step.nodes[place]
            identity = node if has_bits(controls.trie.satisfied, node) else None
        score = self.request.score(float(step.log.sums[place]), len(tokens))
        total = float(self._total_logprobs[parent]) + step.logprobs[place]
        return Hypothesis(score, tokens, is_end, total, self._trail(step.log, place), step.nodes[place], identity)

    def _trail(self, log: StepLog, place: int) -> Trail:
        if (count := self.request.controls.logprobs) < 0:
            return None
        parent = log.parents[place]
        scores = log.logprobs[place], log.ranks[place], log.alternatives, self.first_row + parent
        return self._trails[parent], token_logprobs(self.request, int(log.tokens[place]), *scores, count)

    def _advance(self, log: StepLog, places: np.ndarray) -> None:
        parents, tokens = log.parents[places], log.tokens[places]
        if self.request.controls.logprobs >= 0:
            self._trails = [self._trail(log, place) for place in places.tolist()]
        if self._matchers and self.generated >= self.request.forced_opening:
            self._advance_matchers(parents.tolist(), tokens.tolist())
        self.live, self.parents = len(places), parents.tolist()
        self._slots[: self.live, : self.generated] = self._slots[parents, : self.generated]
        self._tokens = np.concatenate([self._tokens[parents], tokens[:, None]], axis=1)
        self._total_logprobs = self._total_logprobs[parents] + log.logprobs[places]
        self._sums, self._nodes, self._stop_states = log.sums[places], log.nodes[places], log.stop_states[places]
        self.generated += 1

    def _advance_matchers(self, parents: list[int], tokens: list[int]) -> None:
        heir = {parent: beam for beam, parent in enumerate(parents)}  # takes the parent's matcher itself
        old = self._matchers
        self._matchers = [old[p] if heir[p] == beam else old[p].copy() for beam, p in enumerate(parents)]
        for matcher, token in zip(self._matchers, tokens, strict=True):
            matcher.advance(token)

    def _add_agreed_tokens(self) -> bool:
        before = agreed = len(self._first_output.tokens)
        while agreed < self._tokens.shape[1]:
            token = self._tokens[0, agreed]
            # A finished hypothesis differs from every live beam by its last token at the latest.
            if (self._tokens[:, agreed] != token).any() or any(
                h.tokens[agreed] != token for h in self._pool.best_first
            ):
                break
            agreed += 1
        if agreed > before:
            self._extend(
                self._first_output, self._tokens[0, :agreed].tolist(), False, self._trails[0], self._tokens.shape[1]
            )
        return agreed > before

    @staticmethod
    def _extend(output: Output, tokens: list[int], ends: bool, trail: Trail, trail_length: int) -> None:
        """Bring `output` up to `tokens`, the last of which is an end token if `ends`."""
        start = len(output.tokens)
        for length in range(start + 1, len(tokens) + 1):
            output.add(tokens[length - 1], ends and length == len(tokens))
        if output.logprobs is not None:
            last_first: list[TokenLogprobs] = []
            while trail is not None and len(last_first) < trail_length - start:
                trail, entry = trail
                last_first.append(entry)
            output.logprobs += last_first[::-1][: len(tokens) - start]

    def _complete(self) -> None:
        self._finish()
        self._matchers = []
        if not self._pool.best_first:
            self._add_agreed_tokens()
            self._first_output.finish("error", self._grammar_error or no_token_message(self.request))
            self._first_output.complete(0, 0)
        for index, best in enumerate(self._pool.best_first[: self.request.params.n]):
            output = Output(self.request) if index else self._first_output
            self._extend(output, best.tokens, best.ends_with_end_token, best.trail, len(best.tokens))
            output.total_logprob = best.total_logprob
            output.complete(index, best.node, best.score)
