"""The draw of a sample and the candidates of a beam search, with no sort.

A score and its index pack into one key, so keys are distinct and ties go to the lower index. The k best keys lie in
the k bands with the best maxima, and the k-th is found by counting the keys above trial thresholds.
"""

import triton
import triton.language as tl

from logitry.backends.torch.selection.fused.shaping import BAND, BANDS, BANNED, LIST, is_live

_LAST_INDEX = tl.constexpr(2**31 - 1)
_KEY_BANDS = tl.constexpr(8)  # in each turn of a pass over keys


@triton.jit
def _pack(values, indices):
    """63 bits, or -1 for what is banned."""
    bits = tl.where(values == 0, 0, values.to(tl.int32, bitcast=True))
    ordered = (bits ^ (bits >> 31 & _LAST_INDEX)).to(tl.int64) + (_LAST_INDEX + 1)
    return tl.where(values > BANNED, ordered << 31 | indices ^ _LAST_INDEX, -1)


@triton.jit
def _index(keys):
    return (~keys & _LAST_INDEX).to(tl.int32)


@triton.jit
def _keys(values, bands, start, size):
    """A turn's worth of the `size` values, from the listed bands or, with no list, in order."""
    places = start + tl.arange(0, _KEY_BANDS * BAND)
    indices = places
    if bands is not None:
        indices = tl.load(bands + places // BAND, places < size, 0) * BAND + places % BAND
    return _pack(tl.load(values + indices, places < size, BANNED), indices)


@triton.jit
def _threshold(values, bands, size, k):
    """A key that exactly k keys reach, or all of them if there are fewer. Each pass settles three of its bits."""
    threshold, shift, digits = tl.zeros([], tl.int64), 60, tl.arange(0, 8)
    while shift >= 0:
        trials, counts = threshold + (digits.to(tl.int64) << shift), tl.zeros([8], tl.int32)
        for start in range(0, size, _KEY_BANDS * BAND):
            counts += tl.sum((_keys(values, bands, start, size)[None, :] >= trials[:, None]).to(tl.int32), 1)
        enough = (counts >= k) | (digits == 0)
        threshold = tl.max(tl.where(enough, trials, 0))
        shift = tl.where(tl.min(tl.where(enough, counts, _LAST_INDEX)) <= k, -1, shift - 3)
    return threshold


@triton.jit
def _collect(values, bands, size, k, found):
    """Write the indices of the k best to `found`, in no order, and return how many there are."""
    threshold, count = _threshold(values, bands, size, k), 0
    for start in range(0, size, _KEY_BANDS * BAND):
        keys = _keys(values, bands, start, size)
        kept = (keys >= threshold).to(tl.int32)
        tl.store(found + count + tl.cumsum(kept, 0) - 1, _index(keys), kept > 0)
        count += tl.sum(kept)
    tl.debug_barrier()
    return count


@triton.jit
def _kth_key(values, bands, size, k):
    """The threshold may lie lower, where keys of the bands that are not listed would reach it too."""
    threshold, kth = _threshold(values, bands, size, k), tl.full([], 2**63 - 1, tl.int64)
    for start in range(0, size, _KEY_BANDS * BAND):
        keys = _keys(values, bands, start, size)
        kth = tl.min(tl.where(keys >= threshold, tl.minimum(keys, kth), kth))
    return kth


@triton.jit
def _best_index(values, bands, size):
    best = tl.full([], -1, tl.int64)
    for start in range(0, size, _KEY_BANDS * BAND):
        best = tl.maximum(best, tl.max(_keys(values, bands, start, size)))
    return tl.where(best < 0, -1, _index(best))


@triton.jit
def choose_beams(scores, maxima, band_lists, scratch, rows, log, COLUMNS: tl.constexpr):
    """The program of a search's first row ranks the candidates of all its live rows, which are adjacent."""
    row = tl.program_id(0).to(tl.int64)
    if (tl.load(rows.beams + row) == 0) | (tl.load(rows.beam + row) > 0) | ~is_live(rows, row):
        return
    PER_ROW: tl.constexpr = COLUMNS // BAND
    scores, found, bands = scores + row * COLUMNS, scratch + row * COLUMNS, band_lists + row * PER_ROW
    k, size = tl.load(rows.candidates + row).to(tl.int32), tl.load(rows.live + row).to(tl.int32) * PER_ROW
    count = _collect(scores, bands, _collect(maxima + row * PER_ROW, None, size, k, bands) * BAND, k, found)

    for start in range(0, count, LIST):  # a candidate's place is the number of better ones
        entries = start + tl.arange(0, LIST)
        indices = tl.load(found + entries, entries < count, 0)
        sums = tl.load(scores + indices)
        keys, places = _pack(sums, indices), tl.load(rows.first_candidate + row) + tl.zeros([LIST], tl.int64)
        for other in range(0, count, 32):
            others = other + tl.arange(0, 32)
            rivals = tl.load(found + others, others < count, 0)
            rival_keys = _pack(tl.load(scores + rivals, others < count, BANNED), rivals)
            places += tl.sum((rival_keys[None, :] > keys[:, None]).to(tl.int32), 1)
        tl.store(log.tokens + places, indices % COLUMNS, entries < count)
        tl.store(log.parents + places, indices // COLUMNS, entries < count)
        tl.store(log.sums + places, sums, entries < count)


@triton.jit
def choose_samples(scores, maxima, band_lists, rows, log, COLUMNS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    if (tl.load(rows.beams + row) > 0) | ~is_live(rows, row):
        return
    PER_ROW: tl.constexpr = COLUMNS // BAND
    scores, maxima, bands = scores + row * COLUMNS, maxima + row * PER_ROW, band_lists + row * PER_ROW
    band = _best_index(maxima, None, PER_ROW)
    if band < 0:
        return
    token = band * BAND + _best_index(scores + band * BAND, None, BAND)
    if tl.load(rows.inverse_temperature + row) > 0:
        floor, k = tl.zeros([], tl.int64), tl.load(rows.top_k + row).to(tl.int32)
        if k > 0:
            floor = _kth_key(scores, bands, _collect(maxima, None, PER_ROW, k, bands) * BAND, k)
        token = _draw(scores, rows, row, tl.load(scores + token), floor, COLUMNS)
    tl.store(log.tokens + tl.load(rows.first_candidate + row), token)


@triton.jit
def _weights(scores, start, top, scale, floor, COLUMNS: tl.constexpr):
    """A turn's ids and their weights, which are 0 for the keys below `floor`."""
    ids = start + tl.arange(0, BANDS * BAND)
    values = tl.load(scores + ids, ids < COLUMNS, BANNED)
    return ids, tl.where(_pack(values, ids) >= floor, tl.exp((values - top) * scale), 0.0)


@triton.jit
def _mass(scores, top, scale, floor, least, COLUMNS: tl.constexpr):
    """The sum of the weights from `floor` up, and that of those among them that min_p keeps."""
    everything, kept = 0.0, 0.0
    for start in range(0, COLUMNS, BANDS * BAND):
        _, weights = _weights(scores, start, top, scale, floor, COLUMNS)
        everything += tl.sum(weights)
        kept += tl.sum(tl.where(weights >= least, weights, 0.0))
    return everything, kept


@triton.jit
def _draw(scores, rows, row, top, floor, COLUMNS: tl.constexpr):
    """top_p works by rejection: a token with too much weight above it is out, and so is all that is no likelier."""
    scale, least = tl.load(rows.inverse_temperature + row), tl.load(rows.min_p + row)
    top_p, seed = tl.load(rows.top_p + row), tl.load(rows.seed_high + row) << 32 | tl.load(rows.seed_low + row)
    position, sample = tl.load(rows.generated + row).to(tl.uint32), tl.load(rows.sample_index + row).to(tl.uint32)
    total, mass = _mass(scores, top, scale, floor, least, COLUMNS)
    token, attempt = -1, tl.zeros([], tl.uint32)
    while token < 0:
        word, _, _, _ = tl.philox(seed, position, sample, attempt, attempt * 0)
        target, passed = ((word >> 8) + 1).to(tl.float32) / 16777216 * mass, 0.0
        for start in range(0, COLUMNS, BANDS * BAND):
            if passed < target:
                ids, weights = _weights(scores, start, top, scale, floor, COLUMNS)
                weights = tl.where(weights >= least, weights, 0.0)
                reached = (weights > 0) & (passed + (tl.cumsum(weights, 0) - weights) < target)
                token = tl.maximum(token, tl.max(tl.where(reached, ids, -1)))
                passed += tl.sum(weights)
        if (top_p < 1) & (token >= 0):
            floor = _pack(tl.load(scores + token), token * 0) + 1
            likelier, mass = _mass(scores, top, scale, floor, least, COLUMNS)
            token = tl.where(likelier < top_p * total, token, -1)
        attempt += 1
    return token
