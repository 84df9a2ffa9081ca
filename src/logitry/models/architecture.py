"""One description of a decoder, which every supported family fits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Each layer is `x += attention(norm(x))`, then `x += mlp(norm(x))`. A last norm comes before the head."""

    layers: int
    width: int
    inner_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocab_size: int
    max_positions: int
    norm: Literal["rms", "layer"]
    norm_epsilon: float
    mlp: Literal["gated_silu", "gelu"]  # down(silu(gate) * up), or down(gelu(up)) with the tanh approximation
    windows: tuple[int, ...]  # per layer: a query sees this many positions, its own included; 0 is all of them
    # Pair (i, i + head_width / 2) of each query and key turns by position * rope_frequencies[i].
    rope_frequencies: tuple[float, ...] = ()  # empty where positions are learned
    qk_norm: bool = False  # an RMS norm over each head's query and key, before the rotation
    biased: frozenset[str] = frozenset()  # the parts of a layer that have a bias
    tied_head: bool = False

    def rotation_angles(self, positions: int) -> np.ndarray:
        """[positions, head_width / 2], multiplied in float32 as the models were trained."""
        return np.arange(positions, dtype=np.float32)[:, None] * np.array(self.rope_frequencies, np.float32)

    def weight_shape(self, part: str) -> tuple[int, ...]:
        """A matrix is [outputs, inputs]."""
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        return {
            "embedding": (self.vocab_size, self.width),
            "positions": (self.max_positions, self.width),
            "final_norm": (self.width,),
            "head": (self.vocab_size, self.width),
            "attention_norm": (self.width,),
            "query": (queries, self.width),
            "key": (keys, self.width),
            "value": (keys, self.width),
            "query_norm": (self.head_width,),
            "key_norm": (self.head_width,),
            "output": (self.width, queries),
            "mlp_norm": (self.width,),
            "gate": (self.inner_width, self.width),
            "up": (self.inner_width, self.width),
            "down": (self.width, self.inner_width),
        }[part]
