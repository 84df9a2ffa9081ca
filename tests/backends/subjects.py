"""Tiny checkpoints whose logits are known without a backend."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from logitry.backends.protocol import ModelSetup
from logitry.models import Checkpoint, open_checkpoint
from logitry.models.architecture import Architecture

STATES = 16
MAX_LENGTH = 512


class Subject(NamedTuple):
    setup: ModelSetup
    logits: Callable  # of the token after a sequence
    tolerance: float  # 0 where equal logits are exactly equal

    @property
    def size(self):
        return len(self.setup.known_tokens)


class TableWeights(NamedTuple):
    """The layer adds nothing to a one-hot embedding, so the head reads out one row of the table."""

    architecture: Architecture
    table: np.ndarray

    def read(self, part, layer=0, kind="weight"):
        if part == "embedding":
            return np.eye(STATES, dtype=np.float32)[np.arange(self.architecture.vocab_size) % STATES]
        if part == "head":
            return np.ascontiguousarray(self.table.T / np.float32(np.sqrt(STATES)))  # the norm multiplies by this
        return np.full(self.architecture.weight_shape(part), part.endswith("norm"), np.float32)


def table_subject(table):
    """The logits after token t are table[t % STATES]. The tokenizer lacks every 13th id and the last three."""
    size = table.shape[1]
    architecture = Architecture(
        layers=1,
        width=STATES,
        inner_width=16,
        heads=1,
        kv_heads=1,
        head_width=16,
        vocab_size=size,
        max_positions=MAX_LENGTH,
        norm="rms",
        norm_epsilon=1e-30,
        mlp="gated_silu",
        windows=(0,),
        rope_frequencies=(1.0,) * 8,
    )
    table, ids = table.astype(np.float32), np.arange(size)
    checkpoint = Checkpoint(Path(), architecture, TableWeights(architecture, table), (1,))
    setup = ModelSetup(checkpoint, MAX_LENGTH, (ids % 13 != 12) & (ids < size - 3))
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


_SHAPE = {"hidden_size": 48, "intermediate_size": 72, "num_attention_heads": 6, "num_key_value_heads": 2}
FAMILIES = {
    "llama": {**_SHAPE, "head_dim": 20, "attention_bias": True, "mlp_bias": True},
    "mistral": {**_SHAPE, "sliding_window": 7},
    "qwen2": {**_SHAPE, "use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    "qwen3": {**_SHAPE, "head_dim": 32, "tie_word_embeddings": True},
    "gpt2": {"n_embd": 48, "n_head": 2},
}


def transformers_subject(family, folder):
    """A random model of the family, in awkward sizes."""
    from transformers import AutoConfig, AutoModelForCausalLM  # slow, and most processes need none of it

    sizes = {"vocab_size": 75, "num_hidden_layers": 2, "max_position_embeddings": MAX_LENGTH}
    config = AutoConfig.for_model(family, **sizes, bos_token_id=0, eos_token_id=1, **FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        weight.normal_(weight.ndim == 1 and name.endswith("weight"), 0.2, generator=generator)
    model.save_pretrained(folder)
    logits = functools.cache(lambda tokens: model(torch.tensor([tokens])).logits[0, -1].double().numpy())
    setup = ModelSetup(open_checkpoint(folder), MAX_LENGTH, np.ones(config.vocab_size, bool))
    return Subject(setup, lambda sequence: logits(tuple(sequence)), 5e-4)
