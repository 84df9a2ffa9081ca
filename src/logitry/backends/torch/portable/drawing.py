"""Temperature, the cuts and the draw, with no sort."""

import numpy as np
import torch
from torch import Tensor

from logitry.backends.torch.batch import Batch
from logitry.backends.torch.ranking import ordered_bits

_DIGIT_BITS = 11


def uniforms(batch: Batch) -> np.ndarray:
    """[steps, rows] in (0, 1]. A live row gains a token each step, so a window's positions are known at its start."""
    host = batch.host
    positions = host.generated + np.arange(batch.steps)[:, None]
    words = philox((positions, host.sample_index, 0, 0), (host.seed_low, host.seed_high))
    return ((words >> 8) + 1).astype(np.float32) / 2**24


def philox(counter: tuple, key: tuple) -> np.ndarray:
    """The first word of Philox4x32-10."""
    words: list[np.ndarray] = [np.asarray(word, np.uint64) for word in counter + key]
    a, b, c, d, low, high = words
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second & 0xFFFFFFFF, first >> 32 ^ d ^ high, first & 0xFFFFFFFF
        low, high = low + 0x9E3779B9 & 0xFFFFFFFF, high + 0xBB67AE85 & 0xFFFFFFFF
    return a


def draw(batch: Batch, scores: Tensor, top: Tensor, uniform: Tensor) -> Tensor:
    """A token for each row, given its best score `top`."""
    host, rows = batch.host, batch.rows
    weights = ((scores - top[:, None]) * rows.inverse_temperature[:, None]).exp_()
    if host.top_k.any():
        limit = torch.where(rows.top_k > 0, rows.top_k.float(), torch.inf)[:, None]
        better, equal, room = _cut(scores, torch.ones_like(scores), limit)
        weights = weights * (better | equal & (equal.cumsum(1, dtype=torch.int32) <= room))
    if (host.top_p[host.live > 0] < 1).any():
        share = torch.where(rows.top_p < 1, rows.top_p * weights.sum(1), torch.inf)[:, None]
        better, equal, _ = _cut(scores, weights, share)
        weights = weights * (better | equal)
    if host.min_p.any():
        weights = weights * (weights >= rows.min_p[:, None])
    return _reach(weights, (uniform * weights.sum(1))[:, None])[0][:, 0]


def _reach(weights: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The column at which the running sum reaches the target, and what was then left of the target.

    However the sums round, the column has some weight.
    """
    before = weights.cumsum(1) - weights
    columns = torch.arange(weights.shape[1], dtype=torch.int32, device=weights.device)
    column = (columns * ((weights > 0) & (before < target))).amax(1, keepdim=True).long()
    return column, target - before.gather(1, column)


def _cut(scores: Tensor, weights: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find the score at which the weights, from the best score down, reach the target, one digit of it at a time.

    Returns the masks of the better and the equal scores, and what the better ones leave of the target.
    """
    keys = ordered_bits(scores) ^ 0x7FFFFFFF  # read as unsigned, the best is the lowest
    better, equal = torch.zeros_like(scores, dtype=torch.bool), torch.ones_like(scores, dtype=torch.bool)
    for shift in 21, 10, 0:
        digits = keys >> shift & 2**_DIGIT_BITS - 1
        histogram = weights.new_zeros(len(scores), 2**_DIGIT_BITS).scatter_add_(1, digits.long(), weights * equal)
        digit, target = _reach(histogram, target)
        better, equal = better | equal & (digits < digit.int()), equal & (digits == digit.int())
    return better, equal, target
