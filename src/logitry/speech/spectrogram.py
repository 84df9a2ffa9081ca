"""Whisper's log-mel spectrogram."""

import functools

import numpy as np

from logitry.contract.features import Features
from logitry.media.audio import SAMPLE_RATE

HOP = 160  # samples from one frame to the next
FRAME_RATE = SAMPLE_RATE // HOP
_WIDTH = 400
_HANN = np.hanning(_WIDTH + 1)[:-1].astype(np.float32)
_LEAST_POWER = 1e-10
_DECADES = 8  # of power below the peak, at which the rest is cut off
# Slaney's scale is linear up to the knee, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def mel_power(samples: np.ndarray, frames: int, bands: int) -> np.ndarray:
    """float32 [frames, bands], but for the last frames, which see only the zeros that fill a window."""
    filled = np.pad(samples, (0, min(frames * HOP - len(samples), 2 * _WIDTH)))
    pieces = np.lib.stride_tricks.sliding_window_view(np.pad(filled, _WIDTH // 2, "reflect"), _WIDTH)[::HOP][:frames]
    spectrum = np.fft.rfft(pieces * _HANN)
    bins, weights, starts = _filters(bands)
    # No matrix product: its threads would spin beside the engine's.
    return np.add.reduceat((spectrum.real**2 + spectrum.imag**2)[:, bins] * weights, starts, axis=1)


def log_mel(power: np.ndarray, frames: int) -> np.ndarray:
    """What the encoder reads."""
    logs = np.log10(np.maximum(np.pad(power, ((0, frames - len(power)), (0, 0))), _LEAST_POWER))
    return (np.maximum(logs, logs.max() - _DECADES) + 4) / 4


@functools.cache
def silence(frames: int, bands: int) -> Features:
    return Features(log_mel(np.zeros((0, bands), np.float32), frames))


@functools.cache
def _filters(bands: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triangles of equal area: the bins under each in turn, their weights, and where each triangle's bins start."""
    mels = np.linspace(0, _KNEE_MELS + np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _LOG_STEP, bands + 2)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))
    hertz, (low, top, high) = np.fft.rfftfreq(_WIDTH, 1 / SAMPLE_RATE), (corners[i : i + bands, None] for i in range(3))
    heights = np.minimum((hertz - low) / (top - low), (high - hertz) / (high - top)) * 2 / (high - low)
    owners, bins = np.nonzero(heights > 0)
    return bins, heights[owners, bins].astype(np.float32), owners.searchsorted(np.arange(bands))
