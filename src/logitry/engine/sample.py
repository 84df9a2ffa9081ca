"""A sample: one row that is its own parent."""

import itertools
from typing import cast

import numpy as np

from logitry.backends.protocol import NO_TOKEN, Guidance
from logitry.constraints.protocol import Matcher
from logitry.engine.group import Group, Job, RowArrays, Step
from logitry.engine.output import Output, is_end_token, no_token_message, token_logprobs
from logitry.engine.slots import SlotStore, ints


class Sample(Group):
    def __init__(self, job: Job, index: int) -> None:
        super().__init__(job, index, width=1)
        self._output = Output(self.request)
        self._slots = ints()
        self._computed = 0  # own tokens that have KV, but for those in `missing`
        self._ended = False  # in the backend, which so has run no token beyond those
        self._node = 0
        self._matcher: Matcher | None = None
        self._grammar_error: str | None = None
        self._streams = self.request.stream and not self.request.picks_best

    @property
    def state_count(self) -> int:
        return 0 if len(self.job.groups) == 1 else 1

    def slots_needed(self, steps: int) -> int:
        return max(self._tokens_run(steps) - len(self._slots), 0)

    def reserve(self, steps: int, store: SlotStore) -> None:
        if self._computed < self.generated - 1:
            self.missing.append((0, self._computed, self.generated - 1))
            self._computed = self.generated - 1
        if needed := self.slots_needed(steps):
            self._slots += store.take(needed)

    def release(self, store: SlotStore) -> None:
        prompt = self.job.prompt
        if self.done and self._computed and not self.missing and prompt is not None and len(self.job.groups) == 1:
            # The next turn of a conversation starts with this prompt and this answer.
            prompt.slots += self._slots
            prompt.computed += self._computed
            store.publish(prompt, tokens := np.concatenate([self.request.prompt, self._output.tokens], dtype=np.int32))
            self.job.answered = tokens if self._ended else None
        else:
            store.give(self._slots)
        self._slots, self._computed = ints(), 0
        self.missing.clear()

    def lay_out(self, stride: int, arrays: RowArrays) -> None:
        arrays.tokens.fromlist(self._output.tokens)
        arrays.tokens.frombytes(bytes(4 * (stride - self.generated)))
        arrays.slots.extend(slots := self._slots[:stride])
        arrays.slots.frombytes(bytes(4 * (stride - len(slots))))
        arrays.sums.append(0.0)
        arrays.nodes.append(self._node)
        arrays.stop_states.append(0)

    def guide(self, guidance: Guidance) -> None:
        if self._matcher is None:
            self._matcher = self.request.start_matcher()
        self._grammar_error = self._matcher.fill(guidance, self.first_row)

    def commit(self, step: Step) -> bool:
        request, output, place = self.request, self._output, self.first_candidate
        token = step.tokens[place]
        self._computed = self.generated
        if token == NO_TOKEN:
            output.finish("error", self._grammar_error or no_token_message(request))
        else:
            if request.controls.normalise:
                output.total_logprob += step.logprobs[place]
            if output.logprobs is not None:
                scores = step.logprobs[place], step.log.ranks[place], step.log.alternatives, self.first_row
                output.logprobs.append(token_logprobs(request, token, *scores, request.controls.logprobs))
            self._add(token, step.nodes[place])
        self._report()
        self._ended = self.done and token != NO_TOKEN and step.log.ended[place]
        return not self.done

    def settle(self, store: SlotStore) -> None:
        if not (forced := self.forced_tokens()):
            return
        trie = self.request.controls.trie
        for token in forced:
            self._add(token, (trie and trie.child(self._node, token)) or 0)
            if self._output.finish_reason is not None:
                break
        self._report()

    def forced_tokens(self) -> list[int]:
        request, controls = self.request, self.request.controls
        has_bans = controls.allowed is not None or controls.bad_words is not None or controls.no_repeat_ngram_size
        if request.constraint is None or controls.normalise or has_bans:
            return []
        if controls.trie is not None:
            forced = controls.trie.only_path(self._node)
        else:
            forced = [] if self._matcher is None else self._matcher.forced_tokens()
        known = request.vocabulary.known
        return list(itertools.takewhile(lambda token: known[token] and token not in request.end_ids, forced))

    def skip(self) -> None:
        """Finish with no tokens, for max_tokens=0."""
        self._output.finish("length")
        self._report()

    def _add(self, token: int, node: int) -> None:
        self._output.add(token, is_end_token(self.request, token, node != self._node))
        self._node = node
        self.generated += 1
        if self._matcher and self._output.finish_reason is None and self.generated > self.request.forced_opening:
            self._matcher.advance(token)

    def _report(self) -> None:
        if self._output.finish_reason is None:
            if self._streams:
                self.request.deltas.append(self._output.delta(self.index))
            return
        self._finish()
        self._matcher = None
        if not self.request.picks_best:
            self._output.complete(self.index, self._node)
        elif not self.job.unfinished:
            ranked = sorted(cast(list[Sample], self.job.groups), key=Sample._standing)
            for index, sample in enumerate(ranked[: self.request.params.n]):
                sample._output.complete(index, sample._node, sample._score())

    def _score(self) -> float:
        return self.request.score(self._output.total_logprob, self.generated)

    def _standing(self) -> tuple[bool, float]:
        return self._output.finish_reason == "error", -self._score()
