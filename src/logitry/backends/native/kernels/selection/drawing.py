"""Drawing a token from shaped scores, exactly, with no sort."""

import math

from logitry.backends.native.constants import PANEL
from logitry.backends.native.kernels.language import LANES, f32, kernel, wrapping_product
from logitry.backends.native.kernels.selection.ranking import best_keys, just_below, key_index, key_score, row_max
from logitry.backends.native.kernels.vectors import exp, keep_above, lane_sum, load, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.batch import GroupRecord
from logitry.backends.native.records.controls import ControlsRecord
from logitry.backends.native.records.selection import Selector
from logitry.contract.controls import NO_TOKEN

_LOW = 0xFFFFFFFF


@kernel
def philox(seed: int, position: int, sample: int, attempt: int) -> int:
    """The first two words of Philox4x32-10, the first one low."""
    key0, key1, c0, c1, c2, c3 = seed & _LOW, seed >> 32 & _LOW, position, sample, attempt, 0
    for _ in range(10):
        first, second = wrapping_product(0xD2511F53, c0), wrapping_product(0xCD9E8D57, c2)
        c0, c1, c2, c3 = second >> 32 & _LOW ^ c1 ^ key0, second & _LOW, first >> 32 & _LOW ^ c3 ^ key1, first & _LOW
        key0, key1 = key0 + 0x9E3779B9 & _LOW, key1 + 0xBB67AE85 & _LOW
    return c1 << 32 | c0


@kernel
def uniform(random_bits: int) -> float:
    """In (0, 1]."""
    return ((random_bits & (1 << 53) - 1) + 1) / 2.0**53


@kernel
def weigh(scores: Floats, count: int, temperature: float, weights: Floats) -> float:
    """The best score, which gets the weight 1."""
    peak, scale = row_max(scores, count), f32(1) / temperature
    for i in range(0, count, LANES):
        store(weights + i, exp((load(scores + i) - peak) * scale))
    return peak


@kernel
def mass_above(weights: Floats, count: int, floor: float, totals: Floats) -> float:
    """The sum of the weights above `floor`, with each panel's part in `totals`."""
    mass = 0.0
    for start in range(0, count, PANEL):
        part = splat(0)
        for i in range(0, PANEL, LANES):
            part = part + keep_above(load(weights + start + i), floor)
        totals[start // PANEL] = panel_mass = lane_sum(part)
        mass += panel_mass
    return mass


@kernel
def pick(weights: Floats, count: int, floor: float, totals: Floats, mass: float, random_bits: int) -> int:
    """If rounding leaves the draw past the end, it falls on the last weight above the floor."""
    rest, panel, index = (random_bits & (1 << 53) - 1) / 2.0**53 * mass, 0, 0
    for number in range(count // PANEL):
        if totals[number] > 0:
            panel = number
            if rest < totals[number]:
                break
            rest -= totals[number]
    for i in range(panel * PANEL, (panel + 1) * PANEL):
        if weights[i] > floor:
            index, rest = i, rest - weights[i]
            if rest < 0:
                break
    return index


@kernel
def draw(
    selector: Selector, controls: ControlsRecord, group: GroupRecord, scores: Floats, is_cut: bool, thread: int
) -> int:
    """Overwrites the scores."""
    count, keys = selector.padded, selector.keys + thread * selector.key_capacity
    if controls.temperature == 0:
        return key_index(keys[0]) if best_keys(scores, count, 0, -math.inf, 0, 1, keys) else NO_TOKEN
    top_k, top_p, min_p = (0, f32(1), f32(0)) if is_cut else (controls.top_k, controls.top_p, controls.min_p)
    if top_k:
        found = best_keys(scores, count, 0, -math.inf, 0, top_k, keys)
        count = -(-found // PANEL) * PANEL
        for i in range(count):
            scores[i] = key_score(keys[i]) if i < found else f32(-math.inf)
    if not math.isfinite(weigh(scores, count, controls.temperature, scores)):
        return NO_TOKEN

    totals, floor = selector.totals + thread * (selector.padded // PANEL), f32(0)
    mass = mass_above(scores, count, floor, totals)
    nucleus = top_p * mass
    if min_p > 0:  # the peak's weight is 1
        floor = max(just_below(min_p), floor)
        mass = mass_above(scores, count, floor, totals)
    # Top-p by rejection: a token outside the nucleus rules out every token that is no likelier.
    attempt = 0
    while True:
        index = pick(
            scores, count, floor, totals, mass, philox(controls.seed, group.generated, group.sample_index, attempt)
        )
        if top_p < 1:
            floor, attempt = scores[index], attempt + 1
            mass = mass_above(scores, count, floor, totals)
        if top_p >= 1 or mass < nucleus or mass == 0:
            return key_index(keys[index]) if top_k else index
