"""Finds where audio may hold a voice, with the small network of the earshot package."""

import earshot
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asrkit.corpus._native import resample

_RATE, _FRAME_SAMPLES = 16_000, 256
FRAME_SECONDS = _FRAME_SAMPLES / _RATE

_POSSIBLE, _LIKELY = 0.5, 0.8  # Scores. The detector misses little speech, but music passes too.
_SMOOTHING_FRAMES = 5
_WARM_UP_FRAMES = 60
_TARGET_PEAK, _LEAST_PEAK = 0.5, 1e-3
_GAIN_FRAMES = 125  # A quiet passage is raised by the peak within this many frames on each side,
_MOST_LOCAL_GAIN = 10  # and by at most this much more than the whole.


class VoiceActivity:
    """Which frames of a clip may be speech, and which are likely to be. Times are in seconds."""

    def __init__(self, samples: NDArray[np.float32], rate: int) -> None:
        self.seconds = len(samples) / rate
        scores = voice_scores(samples, rate)
        self.is_possible, self.is_likely = scores >= _POSSIBLE, scores >= _LIKELY

    def possible_seconds(self, start: float, end: float) -> float:
        return FRAME_SECONDS * int(self.is_possible[_frames(start, end)].sum())

    def likely_seconds(self, start: float, end: float) -> float:
        return FRAME_SECONDS * int(self.is_likely[_frames(start, end)].sum())

    def extent(self) -> tuple[float, float] | None:
        """Returns the start of the first possible speech and the end of the last, if any."""
        if not len(frames := np.flatnonzero(self.is_possible)):
            return None
        return int(frames[0]) * FRAME_SECONDS, int(frames[-1] + 1) * FRAME_SECONDS


def voice_scores(samples: NDArray[np.float32], rate: int) -> NDArray[np.float64]:
    """Returns a score from 0 to 1 for each 16 ms, whatever the level of the recording."""
    if not samples.any():
        return np.zeros(-(-len(samples) * _RATE // (rate * _FRAME_SAMPLES)))
    samples = resample(samples, rate, _RATE)
    samples = np.pad(samples - samples.mean(), (0, -len(samples) % _FRAME_SAMPLES))
    frames, detector = _levelled(samples.reshape(-1, _FRAME_SAMPLES)), earshot.Detector()
    for frame in frames[:_WARM_UP_FRAMES]:  # From a cold start, it doubts a first short word.
        detector.predict_f32(frame)
    scores = np.array([detector.predict_f32(frame) for frame in frames])
    return _around(scores, _SMOOTHING_FRAMES // 2).mean(axis=1)


def _levelled(frames: NDArray[np.float32]) -> NDArray[np.float32]:
    """Brings [frames, samples] to the level at which the detector works, even a distant speaker."""
    peaks = _around(np.abs(frames).max(axis=1), _GAIN_FRAMES).max(axis=1)
    peaks = np.maximum(peaks, max(peaks.max() / _MOST_LOCAL_GAIN, _LEAST_PEAK))
    return (frames * (_TARGET_PEAK / peaks[:, np.newaxis])).astype(np.float32)


def _around(values: NDArray[np.floating], reach: int) -> NDArray[np.floating]:
    """Returns each value with its neighbours, [values, 2 * reach + 1]."""
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)


def _frames(start: float, end: float) -> slice:
    return slice(*(max(round(each / FRAME_SECONDS), 0) for each in (start, end)))
