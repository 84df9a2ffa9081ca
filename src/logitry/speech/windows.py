"""Cutting a recording at its pauses into windows that the model can hear, and finding the sounds in one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from logitry.contract.deadlines import check_wanted
from logitry.media.audio import SAMPLE_RATE
from logitry.speech.spectrogram import FRAME_RATE, HOP

# In frames:
_PAUSES = (15, 60)  # a cut is judged by its loudness over each of these
_SMOOTHING = 9
_LONG_PAUSE = 30
_SYLLABLE = 20
# In decibels:
_QUIETEST = 45  # below the peak. Anything quieter is as good as silence
_EARLY_CUT = 0.5  # that a cut is charged for each second that it leaves unused
_RISE = 7  # above the background, for a sound
_WIDE_BANDS = 8


class Window(NamedTuple):
    offset: int  # in samples
    samples: np.ndarray
    is_last: bool

    @property
    def start(self) -> float:
        return self.offset / SAMPLE_RATE

    @property
    def end(self) -> float:
        return (self.offset + len(self.samples)) / SAMPLE_RATE

    @property
    def is_whole(self) -> bool:
        return self.is_last and not self.offset

    def after(self, seconds: float) -> "Window":
        """`seconds` count from its own start."""
        skipped = round(seconds * SAMPLE_RATE)
        return self._replace(offset=self.offset + skipped, samples=self.samples[skipped:])

    def divided(self) -> list["Window"]:
        """In two, at a pause in its middle third."""
        length = _best_pause(self.samples[: len(self.samples) // HOP * 2 // 3 * HOP]) * HOP
        return [Window(self.offset, self.samples[:length], is_last=False), self.after(length / SAMPLE_RATE)]


def cut_into_windows(blocks: Iterable[np.ndarray], frames: int) -> Iterator[Window]:
    """Each sample is in exactly one. A recording that fits a window is not cut."""
    offset, held = 0, np.zeros(0, np.float32)
    for block in blocks:
        check_wanted()
        held = np.concatenate([held, block])
        while len(held) > frames * HOP:
            length = _best_pause(held[: frames * HOP]) * HOP
            yield Window(offset, held[:length], is_last=False)
            offset, held = offset + length, held[length:]
    yield Window(offset, held, is_last=True)


def _best_pause(samples: np.ndarray) -> int:
    """A frame in the later half."""
    power = samples.reshape(-1, HOP).var(axis=1, dtype=np.float64)
    levels = _decibels(power)
    costs = np.mean([_moving_mean(levels, width) for width in _PAUSES], axis=0)
    costs -= _EARLY_CUT * np.arange(len(costs)) / FRAME_RATE
    first, stop = len(costs) // 2, len(costs) - min(max(_PAUSES) // 2, len(costs) // 4)
    return first + int(costs[first:stop].argmin())


class Sounds:
    """The frames that stand out from a window's background. Silence, steady noise and a held tone have none."""

    def __init__(self, power: np.ndarray, samples: int) -> None:
        """`power` is the mel spectrogram's."""
        count, edge = samples // HOP, 2  # frames at the edge hear the sound's being cut off
        if count < _LONG_PAUSE:  # too short to have a background
            self._frames = np.flatnonzero(power[:count].any(axis=1))
            return
        starts = np.linspace(0, power.shape[1], _WIDE_BANDS, endpoint=False).astype(int)
        wide = np.add.reduceat(power[edge : count - edge], starts, axis=1, dtype=np.float64)
        levels = _decibels(_moving_mean(wide, _SMOOTHING))
        self._frames = edge + np.flatnonzero((levels > np.percentile(levels, 5, axis=0) + _RISE).any(axis=1))

    def seconds(self, start: float = 0, end: float = np.inf) -> float:
        return len(self._within(start, end)) / FRAME_RATE

    def tightened(self, start: float, end: float) -> tuple[float, float]:
        """Without the quiet at either end."""
        return _span(frames) if len(frames := self._within(start, end)) else (start, end)

    def longest(self, start: float, end: float) -> tuple[float, float]:
        """The longest stretch that has no long pause."""
        frames = self._within(start, end)
        stretches = np.split(frames, np.flatnonzero(np.diff(frames) > _LONG_PAUSE) + 1)
        return _span(max(stretches, key=len)) if len(frames) else (start, end)

    def onset(self, time: float) -> float:
        """Where the sound begins that `time` cuts just after a long pause. Any other time stays."""
        [place] = self._frames.searchsorted([frame := round(time * FRAME_RATE)])
        starts = self._frames[1 : place + 1][np.diff(self._frames[: place + 1]) > _LONG_PAUSE]
        is_just_in = frame in self._frames and len(starts) and frame - starts[-1] <= _SYLLABLE
        return int(starts[-1]) / FRAME_RATE if is_just_in else time

    def _within(self, start: float, end: float) -> np.ndarray:
        return self._frames[slice(*self._frames.searchsorted(np.round([start * FRAME_RATE, end * FRAME_RATE])))]


def _span(frames: np.ndarray) -> tuple[float, float]:
    return int(frames[0]) / FRAME_RATE, int(frames[-1] + 1) / FRAME_RATE


def _decibels(power: np.ndarray) -> np.ndarray:
    return np.asarray(10 * np.log10(np.maximum(power, power.max() * 10 ** (-_QUIETEST / 10) + 1e-30)))


def _moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    padded = np.pad(values, [(width // 2 + 1, (width - 1) // 2)] + [(0, 0)] * (values.ndim - 1), "reflect")
    sums = padded.cumsum(axis=0)
    return np.asarray((sums[width:] - sums[:-width]) / width)
