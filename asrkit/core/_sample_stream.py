"""Features of audio that comes in pieces, from the same ops that take it whole."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit.core._features import FeatureExtractor, FeatureStream
from asrkit.corpus._native import resample

_FILTER_REACH = 36  # More than the filter of resampler.h reaches, in samples at the lower rate.


class SampleStream(FeatureStream):
    """Resamples audio from `rate`, and computes each frame once its window has come."""

    def __init__(
        self, extractor: FeatureExtractor, rate: int, compute: Callable[[NDArray[np.float32]], Any]
    ) -> None:
        """`compute` maps [samples] to the frames that they fill, [time, feature_dim]."""
        self._feature_dim, self._compute = extractor.feature_dim, compute
        _, self._hop = extractor.framing()
        self._resampler = _Resampler(rate, extractor.sample_rate)
        self._unresampled: list[NDArray[np.float32]] = []
        self._waiting, self._least_per_call = 0, rate // 100
        self._unframed = np.zeros(0, np.float32)
        self._to_skip = 0  # Where frames are further apart than they are long.

    def add(self, samples: NDArray[np.float32], is_last: bool) -> NDArray[np.float32]:
        self._unresampled.append(samples)
        self._waiting += len(samples)
        if self._waiting < self._least_per_call and not is_last:
            return np.zeros([0, self._feature_dim], np.float32)
        resampled = self._resampler.add(np.concatenate(self._unresampled), is_last)
        self._unresampled, self._waiting = [], 0
        audio = np.concatenate([self._unframed, resampled])
        features = np.asarray(self._compute(audio[self._to_skip :]))
        used = self._to_skip + len(features) * self._hop
        self._unframed, self._to_skip = audio[used:], max(used - len(audio), 0)
        return features


class _Resampler:
    """Resamples audio that comes in pieces.

    It keeps what the filter still reaches, from a point where the two rates' samples coincide.
    """

    def __init__(self, rate: int, new_rate: int) -> None:
        common = math.gcd(rate, new_rate)
        self._up, self._down = new_rate // common, rate // common
        self._reach = math.ceil(_FILTER_REACH * max(rate / new_rate, 1))
        self._rates = rate, new_rate
        self._kept = np.zeros(0, np.float32)
        self._given = 0  # How many of the samples that `_kept` makes were returned already.

    def add(self, samples: NDArray[np.float32], is_last: bool) -> NDArray[np.float32]:
        if self._up == self._down:
            return samples
        kept = np.concatenate([self._kept, samples])
        complete = max(len(kept) - (0 if is_last else self._reach), 0) * self._up // self._down
        new = resample(kept, *self._rates)[self._given : complete]
        periods = max(complete * self._down // self._up - self._reach, 0) // self._down
        self._kept, self._given = kept[periods * self._down :], complete - periods * self._up
        return new
