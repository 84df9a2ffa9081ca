"""A backend with no model. Its KV is the sequence that was written to each slot, so every read can be checked.

A recurrent state is likewise the sequence that led to it.
"""

import random

import numpy as np

from logitry import SamplingParams
from logitry.backends.controls import Controls
from logitry.backends.protocol import NO_TOKEN, Alternatives, PromptScores, StepLog
from logitry.engine.request import Request
from logitry.text.vocabulary import Vocabulary

END = 0
VOCABULARY = Vocabulary([b"", *(bytes([letter]) for letter in b"abcde")], np.ones(6, bool), [END], [END])


def make_request(prompt, stream=False, **fields):
    params = SamplingParams(**fields)
    width = params.beam_width
    unused = dict.fromkeys(["stops", "bias", "allowed", "bad_words", "trie"])
    zeros = ["min_tokens", "frequency_penalty", "presence_penalty", "no_repeat_ngram_size", "top_k", "min_p", "seed"]
    controls = Controls(
        **unused | dict.fromkeys([*zeros, "prompt_logprobs"], 0),
        **dict.fromkeys(["repetition_penalty", "temperature", "top_p"], 1),
        max_tokens=params.max_tokens,
        end_ids=np.array([] if params.ignore_eos else [END], np.int32),
        eos_ids=np.array([END], np.int32),
        has_grammar=False,
        beams=bool(width),
        candidates=2 * width if width else 1,
        normalise=True,
        logprobs=-1,
    )
    prompt = np.array(prompt, np.int32)
    return Request(
        prompt=prompt,
        params=params,
        controls=controls,
        constraint=None,
        stops=None,
        vocabulary=VOCABULARY,
        stream=stream,
    )


def _logprobs(sequence, sample_index=0):
    rng = random.Random(hash((*sequence, sample_index)))
    return [-rng.uniform(0, 6 if token == END else 2) for token in range(VOCABULARY.size)]


class NoModel:
    def __init__(self, num_slots, on_step=lambda: None, num_states=0):
        self.num_slots, self.num_states, self.state_bytes = num_slots, num_states, 1000 if num_states else 0
        self.on_step = on_step
        self.windows = []
        self._kv, self._states = {}, {}

    def begin(self, window):
        self._window, self._is_first = window, True
        self.windows.append((window.steps, window.groups.copy(), window.spans.copy()))

    def _own(self, array, group):
        size = group["width"] * group["own_stride"]
        return array[group["own_start"] :][:size].reshape(group["width"], -1)

    def _row(self, group, beam):
        window, prompt = self._window, slice(group["prompt_start"], group["prompt_start"] + group["prompt_length"])
        return (
            (*shared[prompt].tolist(), *self._own(own, group)[beam, : group["generated"]].tolist())
            for shared, own in ((window.prompt_tokens, window.own_tokens), (window.prompt_slots, window.own_slots))
        )

    def forward(self, retired):
        self.on_step()
        groups, runs = self._window.groups, []
        groups["live"][retired] = 0
        for span in self._window.spans if self._is_first else ():
            runs.append((*self._row(groups[span["group"]], span["beam"]), span["start"], span["stop"]))
        for group in groups:
            length = group["prompt_length"] + group["generated"]
            start = length if self._is_first and group["follows"] else length - 1
            runs += [(*self._row(group, beam), start, length) for beam in range(group["live"])]
        for tokens, slots, start, stop in runs:
            for position in range(start, stop):
                assert 0 <= slots[position] < self.num_slots
                self._kv[slots[position]] = tokens[: position + 1]
        for tokens, slots, _, stop in runs:
            for position in range(stop):
                assert self._kv.get(slots[position]) == tokens[: position + 1], "a slot holds another sequence's KV"
        if self.num_states:
            self._recur(runs)

    def _recur(self, runs):
        ids, groups = self._window.states, self._window.groups
        spans = ids.spans.tolist() if self._is_first else []
        rows = [group["first_row"] + beam for group in groups for beam in range(group["live"])]
        assert len(set(ids.writes[rows])) == len(rows) and not groups["follows"].any()
        pairs, written = [*spans, *zip(ids.reads[rows], ids.writes[rows], strict=True)], {}
        for index, ((tokens, _, start, stop), (read, write)) in enumerate(zip(runs, pairs, strict=True)):
            assert 0 <= write < self.num_states
            assert start == 0 or self._states.get(read) == tokens[:start], "a state follows another sequence"
            (self._states if index < len(spans) else written)[write] = tokens[:stop]
        for group in groups[groups["live"] > 0]:
            self._states.update(dict.fromkeys(ids.writes[group["first_row"] :][: group["width"]]))
        self._states.update(written)

    def select(self, guidance):
        window, scored = self._window, []
        for span in window.spans[window.spans["scored"] == 1] if self._is_first else ():
            tokens, _ = self._row(window.groups[span["group"]], 0)
            scored += [_logprobs(tokens[: p + 1])[tokens[p + 1]] for p in range(span["start"], span["stop"])]
        self._is_first = False
        nothing = Alternatives(np.zeros((len(scored), 0), np.int32), np.zeros((len(scored), 0)))
        kinds = [np.int32, np.int32, np.float32, bool, np.int32, np.int32, np.float32, np.int32]
        prompt = PromptScores(np.array(scored), np.ones(len(scored)), nothing)
        log = StepLog(*(np.zeros(window.candidates, kind) for kind in kinds), nothing, prompt)
        log.tokens[:] = NO_TOKEN
        for group, controls in zip(window.groups, window.controls, strict=True):
            if group["live"]:
                self._advance(group, controls, log)
        return lambda: log

    def _advance(self, group, controls, log):
        window, generated = self._window, group["generated"]
        sums, offers = window.sums[group["first_row"] :], []
        for beam in range(group["live"]):
            logprobs = _logprobs(next(self._row(group, beam)), group["sample_index"])
            base = sums[beam] if controls.beams else 0
            offers += [(np.float32(base + value), beam, token, value) for token, value in enumerate(logprobs)]
        offers = sorted(offers, key=lambda offer: -offer[0])[: controls.candidates]
        going_on = []
        for place, offer in enumerate(offers, group["first_candidate"]):
            log.sums[place], log.parents[place], log.tokens[place], log.logprobs[place] = offer
            log.ended[place] = offer[2] in controls.end_ids or generated + 1 == controls.max_tokens
            going_on += [place] * (not log.ended[place])
        going_on = going_on[: group["width"]]
        live = group["live"] = len(going_on)
        for own in (self._own(window.own_tokens, group), self._own(window.own_slots, group)):
            own[:live, :generated] = own[log.parents[going_on], :generated]
        self._own(window.own_tokens, group)[:live, generated] = log.tokens[going_on]
        sums[:live] = log.sums[going_on]
        if ids := window.states:
            ids.reads[group["first_row"] :][:live] = ids.writes[group["first_row"] + log.parents[going_on]]
        group["generated"] += 1

    def close(self):
        pass
