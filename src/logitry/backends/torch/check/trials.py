"""A few steps of small random models, which between them launch every kernel.

A mode must choose the same tokens as the portable operations. In bfloat16 the logits differ enough to swap close ones,
so there the controls leave the model no choice, and only the log-probabilities tell.
"""

import zlib
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from logitry.backends.protocol import GROUP, PROGRESS, SPAN, Changes, Extent, ModelSetup, SlotMap, StateIds, Writes
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.check.verdict import Mode
from logitry.contract.arrays import bit_mask
from logitry.contract.controls import NO_TOKEN, Automaton, Bias, Controls, Sequences, TokenBytes
from logitry.contract.masks import Masks
from logitry.contract.options import EngineOptions
from logitry.contract.trie import Edges, Trie
from logitry.models.config import Config
from logitry.models.families import describe
from logitry.models.files.weights import Weights
from logitry.models.spec import DECODER, ENCODER, Frames, Model, Norm, Tensor, find_all

Results = dict[str, np.ndarray]
_STEPS = 3  # the first has the prompts, the second is captured, and the third is replayed
_PROMPTS = 21, 3  # the length of the first, and of each other
_VOCABULARY = 300
_TOLERANCES = {"float32": 2e-3, "bfloat16": 0.25}  # of log-probabilities, whose standard deviation is about 1

_SIZES = {"vocab_size": _VOCABULARY, "hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
_GPT_OSS = {"model_type": "gpt_oss", "num_hidden_layers": 1, "sliding_window": 8}
_GPT_OSS |= {"num_local_experts": 3, "num_experts_per_tok": 2}
_LFM2 = {"model_type": "lfm2", "full_attn_idxs": [1], "block_auto_adjust_ff_dim": False}
_QWEN = {"model_type": "qwen3_5_moe_text", "full_attention_interval": 2}
_QWEN |= {
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_QWEN |= {"rms_norm_eps": 1e-3}  # a delta net's output can be near zero, where its norm would magnify the rounding
# A token takes every expert, since rounding could change a choice among them.
_QWEN |= {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}
_MAMBA = {"model_type": "nemotron_h", "hybrid_override_pattern": "M*-", "layer_norm_epsilon": 1e-3}
_MAMBA |= {"mamba_num_heads": 2, "mamba_head_dim": 32, "ssm_state_size": 32, "n_groups": 1}
_LATENT = {"model_type": "glm4_moe_lite", "num_hidden_layers": 1, "q_lora_rank": 32, "kv_lora_rank": 32}
_LATENT |= {"qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 16}
_INDEXED = _QWEN | {"model_type": "qwen4_exp_text", "hc_count": 2, "hc_lowrank": 16, "eos_token_id": 1}
_INDEXED |= {"indexer_head_dim": 32, "indexer_n_heads": 16, "indexer_budget": 8, "indexer_compress_ratio": 2}
_INDEXED |= {"ple_layer_ids": [1], "heads_per_ngram": 2, "ngram_vocab_size_base": 50, "split_ngram_parts": 2}
_WHISPER = {"model_type": "whisper", "d_model": 64, "max_source_positions": 20}
for _stack in (ENCODER, DECODER):
    _WHISPER |= {f"{_stack}_layers": 1, f"{_stack}_attention_heads": 2, f"{_stack}_ffn_dim": 48}


class Trial(NamedTuple):
    config: dict[str, Any]
    dtype: str
    requests: list[Controls]  # a search has half as many beams as candidates
    quantization: str | None = None

    @property
    def tolerance(self) -> float:
        return _TOLERANCES[self.dtype]

    def run(self, device: torch.device, mode: Mode) -> Results:
        model = describe(Config(_SIZES | self.config))
        changes = _window(self.requests, model.features)
        results: Results = {}
        rows, _, places = changes.extent
        setup = ModelSetup(model, _RandomWeights(model), max(_PROMPTS) + _STEPS, np.ones(_VOCABULARY, bool))
        options = EngineOptions(dtype=self.dtype, kv_cache_tokens=places, recurrent_states=2 * rows, threads=1)
        options = replace(options, quantization=self.quantization)
        masks = Masks.of(rows, -(-_VOCABULARY // 32))
        first_rows = changes.groups["first_row"].repeat([each.candidates for each in self.requests])
        with closing(TorchBackend(setup, options, str(device), mode)) as backend:
            backend.update(changes)
            for step in range(_STEPS):
                masks.bits[:] = bit_mask(np.arange(_VOCABULARY) % _STEPS == step)
                backend.forward()
                log = backend.select(masks)()
                found = np.flatnonzero(log.tokens != NO_TOKEN)
                parents = first_rows[found] + log.parents[found]
                results |= {
                    f"the candidates of step {step}": np.array([found, log.tokens[found], parents, log.ended[found]]),
                    f"the log-probabilities of step {step}": log.logprobs[found],
                    f"the alternatives of step {step}": log.alternatives.logprobs[parents, :2],
                    f"the prompts' scores in step {step}": log.prompt.logprobs.copy(),
                }
        return results


def trials(dtype: str) -> list[Trial]:
    return [
        Trial(_GPT_OSS, "float32", _every_control()),
        Trial(_INDEXED, "float32", _no_choice()),  # in bfloat16, rounding could change which blocks it picks
        Trial(_QWEN, dtype, _no_choice(), "int8"),
        *(Trial(each, dtype, _no_choice()) for each in (_QWEN, _LFM2, _MAMBA, _LATENT, _WHISPER)),
    ]


class _RandomWeights(Weights):
    """Large enough for every block to show in the logits."""

    def __init__(self, model: Model) -> None:
        self._centres = {norm.weight.name: 1 - norm.offset for norm in find_all(Norm, model) if norm.weight}

    def read(self, tensor: Tensor) -> np.ndarray:
        random = np.random.default_rng(zlib.crc32(tensor.name.encode()))
        values = random.normal(self._centres.get(tensor.name, 0), 0.125, tensor.stored_shape)
        return tensor.within(values.astype(np.float32))


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


_SAMPLE = Controls(max_tokens=_STEPS, end_ids=_ints(1), eos_ids=_ints(1), normalise=True, logprobs=2)
_SEARCH = replace(_SAMPLE, beams=True, candidates=4)


def _every_control() -> list[Controls]:
    bias = Bias(_ints(1, 7, 8, 200), np.array([30, 20, 19, 18], np.float32))
    steered = replace(_SAMPLE, bias=bias, min_tokens=2)
    edges = Edges(first_child=_ints(1, 3, 4, 4, 4), tokens=_ints(0, 5, 150, 9))
    trie = Trie(edges, satisfied=_ints(0b1100), goes_on=_ints(0b0011))
    spelling = TokenBytes(np.arange(_VOCABULARY).astype(np.uint8), _ints(*range(_VOCABULARY + 1)))
    at_odd_bytes = Automaton(np.tile(_ints(0, 1), (2, 128)), _ints(0, 1), spelling)
    return [
        replace(steered, repetition_penalty=1.5, frequency_penalty=1.0, bad_words=Sequences.of([[8]])),
        replace(steered, no_repeat_ngram_size=1, sequence_bias=Sequences.of([[7], [8, 9]], [-np.inf, 25])),
        replace(_SAMPLE, temperature=1.5, top_k=40, min_p=0.05, seed=2**40 + 1),
        replace(_SAMPLE, temperature=1.0, top_p=1e-6, has_grammar=True),  # the modes draw alike only from one token
        replace(_SAMPLE, top_n_sigma=1.0),  # which has no kernel
        replace(_SEARCH, trie=trie),
        replace(_SEARCH, stops=at_odd_bytes),
    ]


def _no_choice() -> list[Controls]:
    """A sample of different tokens, and a search that forks in each step."""
    bias, ids = Bias(_ints(5, 6, 7), np.array([300, 200, 100], np.float32)), np.arange(_VOCABULARY)
    return [
        replace(_SAMPLE, bias=bias, presence_penalty=1000.0),
        replace(_SEARCH, bias=bias, allowed=bit_mask(np.isin(ids, [5, 6])), bad_words=Sequences.of([[6, 5]])),
    ]


def _window(requests: list[Controls], frames: Frames | None) -> Changes:
    """Each request has its source, its prompt and its rows' places, and each place has the slot of the same number."""
    groups, spans = np.zeros(len(requests), GROUP), np.zeros(len(requests), SPAN)
    candidates = np.array([each.candidates for each in requests])
    widths, lengths = -(-candidates // 2), np.array([_PROMPTS[number > 0] for number in range(len(requests))])
    groups["source_length"] = frames.length if frames else 0
    sizes = groups["source_length"] + lengths + widths * _STEPS
    for name, counts in ("prompt_start", sizes), ("first_row", widths), ("first_candidate", candidates):
        groups[name] = counts.cumsum() - counts
    groups["prompt_start"] += groups["source_length"]
    groups["own_start"], groups["own_stride"] = groups["prompt_start"] + lengths, _STEPS
    groups["prompt_length"], groups["width"], groups["live"] = lengths, widths, 1
    spans["group"], spans["stop"], spans["scored"] = range(len(requests)), lengths - 1, 1
    places, rows, scored = _ints(*range(sizes.sum())), int(widths.sum()), int(spans["stop"].sum())
    random, sources = np.random.default_rng(0), spans.copy()
    tokens = random.integers(10, _VOCABULARY, len(places), np.int32)
    sources["stop"], sources["scored"] = groups["source_length"], 0
    prompt_states = _ints(*range(rows, rows + len(requests)))
    return Changes(
        steps=_STEPS,
        extent=Extent(rows, int(candidates.sum()), len(places)),
        retired=np.zeros(0, np.int64),
        groups=groups,
        controls=requests,
        progress=np.zeros(rows, PROGRESS),
        states=StateIds(np.stack([prompt_states] * 2, 1), prompt_states.repeat(widths), _ints(*range(rows))),
        writes=Writes(places, tokens, places),
        sliding=SlotMap(places, len(places) - places),
        spans={DECODER: spans, ENCODER: sources} if frames else {DECODER: spans},
        features=[random.standard_normal((frames.frames, frames.bands), np.float32) for _ in requests if frames],
        targets=tokens[:scored],
        first_target=np.arange(scored + 1),
    )
