"""The least work that SmolLM2-135M needs. A multiply and an add count as two operations."""

from .workloads import VOCABULARY, Workload

LAYERS, WIDTH, KV_WIDTH, INNER_WIDTH = 30, 576, 192, 1536
LAYER_WEIGHTS = LAYERS * WIDTH * (2 * WIDTH + 2 * KV_WIDTH + 3 * INNER_WIDTH)
HEAD_WEIGHTS = VOCABULARY * WIDTH
SHAPE = {"num_hidden_layers": LAYERS, "hidden_size": WIDTH, "intermediate_size": INNER_WIDTH}
SHAPE |= {"num_attention_heads": WIDTH // 64, "num_key_value_heads": KV_WIDTH // 64, "tie_word_embeddings": True}


def _positions(start: int, stop: int) -> int:
    """Positions [start, stop) of one row through the layers, each attending to itself and all before it."""
    return sum(2 * LAYER_WEIGHTS + 4 * LAYERS * WIDTH * (position + 1) for position in range(start, stop))


def decode_flops(work: Workload) -> int:
    """Of the steps after the first."""
    return work.rows * (_positions(work.prompt_tokens, work.context - 1) + 2 * HEAD_WEIGHTS * (work.new_tokens - 1))


def flops(work: Workload) -> int:
    return work.prompts * (_positions(0, work.prompt_tokens) + 2 * HEAD_WEIGHTS) + decode_flops(work)
