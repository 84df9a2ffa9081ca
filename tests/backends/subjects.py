"""Tiny checkpoints whose logits are known without a backend."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from logitry.backends.protocol import ModelSetup
from logitry.models import open_checkpoint
from logitry.models.config import Config
from logitry.models.families import describe
from logitry.models.files.weights import Weights
from logitry.models.parts import HEAD

STATES = 16
MAX_LENGTH = 512


class Subject(NamedTuple):
    setup: ModelSetup
    logits: Callable  # of the token after a sequence
    tolerance: float  # 0 where equal logits are exactly equal

    @property
    def size(self):
        return len(self.setup.known_tokens)


@dataclass
class TableWeights(Weights):
    """The layer adds nothing to a one-hot embedding, so the head reads out one row of the table."""

    table: np.ndarray

    def read(self, tensor):
        if tensor.name == "embed_tokens.weight":
            return tensor.within(np.eye(STATES, dtype=np.float32)[np.arange(self.table.shape[1]) % STATES])
        if tensor.name == HEAD:
            return tensor.within(self.table.T / np.float32(np.sqrt(STATES)))  # the norm multiplies by this
        return np.full(tensor.shape, tensor.name.endswith("norm.weight"), np.float32)


def table_subject(table):
    """The logits after token t are table[t % STATES]. The tokenizer lacks every 13th id and the last three."""
    size = table.shape[1]
    sizes = {"hidden_size": STATES, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = describe(Config({"model_type": "llama", "vocab_size": size, "rms_norm_eps": 1e-30, **sizes}))
    table, ids = table.astype(np.float32), np.arange(size)
    setup = ModelSetup(model, TableWeights(table), MAX_LENGTH, (ids % 13 != 12) & (ids < size - 3))
    return Subject(setup, lambda sequence: table[sequence[-1] % STATES].astype(np.float64), 0)


def tied_table(size):
    """Most logits of a row have equals. The first few tokens are likelier, so that outputs repeat themselves."""
    rng = np.random.default_rng(size)
    rows = np.array([rng.choice(rng.normal(0, 2, size // 3), size) for _ in range(STATES)])
    rows[:, :8] = np.sort(rows)[:, -16:][:, rng.integers(16, size=8)]
    return rows


@functools.cache
def tied(size):
    return table_subject(tied_table(size))


_SIZES = {"hidden_size": 48, "intermediate_size": 72, "num_attention_heads": 6, "num_key_value_heads": 2}
_SLIDING = {**_SIZES, "head_dim": 16, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "original_max_position_embeddings": 4}
# Between them, these use every field of the spec.
FAMILIES = {
    "llama": {**_SIZES, "head_dim": 20, "attention_bias": True, "mlp_bias": True},
    "mistral": {**_SIZES, "sliding_window": 7},
    "qwen2": {**_SIZES, "use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    "qwen3": {**_SIZES, "head_dim": 32, "tie_word_embeddings": True},
    "gpt2": {"n_embd": 48, "n_head": 2},
    "gemma2": {**_SLIDING, "attn_logit_softcapping": 0.7, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 20},
    "gemma4_text": {
        **_SLIDING,
        **{"num_hidden_layers": 3, "layer_types": [*_SLIDING["layer_types"], "full_attention"]},
        **{"global_head_dim": 32, "attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 1},
        **{"vocab_size_per_layer_input": 75, "hidden_size_per_layer_input": 12},
        **{"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 20},
    },
    "gpt_oss": {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 2.0},
    "granite": {**_SIZES, "embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 0.7},
    "ministral3": {**_SIZES, "head_dim": 16, "rope_parameters": {**_YARN, "llama_4_scaling_beta": 0.3}},
    "olmo3": _SLIDING,
    "phi3": {**_SIZES, "pad_token_id": 0, "partial_rotary_factor": 0.5},
    "qwen3_moe": {**_SIZES, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 20},
}


def transformers_subject(family, folder):
    """A random model of the family, in awkward sizes."""
    from transformers import AutoConfig, AutoModelForCausalLM  # slow, and most processes need none of it

    sizes = {"vocab_size": 75, "num_hidden_layers": 2, "max_position_embeddings": MAX_LENGTH}
    config = AutoConfig.for_model(family, bos_token_id=0, eos_token_id=1, **sizes | FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.state_dict().items():
        weight.normal_(weight.ndim == 1 and not name.endswith("bias"), 0.2, generator=generator)
    model.save_pretrained(folder)
    logits = functools.cache(lambda tokens: model(torch.tensor([tokens])).logits[0, -1].double().numpy())
    setup = ModelSetup(*open_checkpoint(folder).fetch_weights(), MAX_LENGTH, np.ones(config.vocab_size, bool))
    return Subject(setup, lambda sequence: logits(tuple(sequence)), 5e-4)
