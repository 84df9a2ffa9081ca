"""A model as data. A family's file builds these records, and a backend runs them, so neither knows the other."""

from logitry.models.spec.caches import CacheKind, CacheSizes, Store
from logitry.models.spec.ops import (
    Attention,
    Block,
    Experts,
    GatedDelta,
    Mlp,
    Op,
    Parallel,
    PerLayerInput,
    ShortConvolution,
)
from logitry.models.spec.stacks import (
    DECODER,
    IntoCache,
    KeysAndValues,
    Logits,
    Model,
    Stack,
    Tokens,
    find_all,
    stored_shapes,
)
from logitry.models.spec.weights import Activation, Embedding, Linear, Norm, RelativeBias, Rope, Sinusoids, Tensor

__all__ = [
    "DECODER",
    "Activation",
    "Attention",
    "Block",
    "CacheKind",
    "CacheSizes",
    "Embedding",
    "Experts",
    "GatedDelta",
    "IntoCache",
    "KeysAndValues",
    "Linear",
    "Logits",
    "Mlp",
    "Model",
    "Norm",
    "Op",
    "Parallel",
    "PerLayerInput",
    "RelativeBias",
    "Rope",
    "ShortConvolution",
    "Sinusoids",
    "Stack",
    "Store",
    "Tensor",
    "Tokens",
    "find_all",
    "stored_shapes",
]
