"""Estimates a model's features from those that sherpa-onnx computes, which no file can set.

Its filters end 400 Hz below Nyquist, and its frames are centred on 5 ms, 15 ms and so on. A few
samples of silence before the audio move those onto the model's own.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import FeatureExtractor, Padded
from asrkit.inputs import LogMel, ParakeetLogMel
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.inputs._parakeet_frontend import ADDED_ENERGY, standardized_bins
from asrkit.inputs._slaney import slaney_filters
from asrkit.ops._plain_features import Filterbank, mel_kernel, window_of

Scale = Literal["kaldi", "slaney"]

_USUAL_BINS = 80  # Its default.
_FLOOR = float(np.finfo(np.float32).eps)  # Its least energy, for samples from -1 to 1.
_PREEMPHASIS, _FITTING_STEPS = 0.97, 300
_LOUDER_THAN_AUDIO = 28  # A log energy. Samples from -1 to 1 stay under 13.


def end_mark(count: int) -> NDArray[np.float64]:
    """Returns samples that fill a stream's last chunk, and are far too loud to be taken for audio.

    sherpa-onnx tells a graph nothing of the end, and a model may hear words in digital silence.
    """
    return 1e9 * np.arange(1, count + 1, dtype=np.float64)


class _Target(NamedTuple):
    """What a front end measures."""

    filters: NDArray[np.float64]  # [frequencies, bins], times the energy of its window.
    first_centre: int  # In samples.


class FeatureAdapter:
    """Maps sherpa-onnx's log-mel features, [batch, time, bins], to a model's own."""

    def __init__(self, extractor: FeatureExtractor, scale: Scale) -> None:
        if not isinstance(extractor, SpeechFeatures) or extractor.bounds:
            raise UserError("it crops or pads its audio, or has a feature extractor of its own")
        self._extractor, self._frontend = extractor, extractor.frontend
        rate, wanted = extractor.sample_rate, max(2 * extractor.feature_dim, _USUAL_BINS)
        self._hop = rate // 100
        bank = Filterbank(rate, wanted, rate // 40, self._hop, 20, rate / 2 - 400, 0, 0)
        target, filters = _target_of(self._frontend, bank), _their_filters(bank, scale)
        self.num_bins = filters.shape[1]
        window_energy = np.sum(np.square(window_of(bank) / 32768))
        self._mixing = _fitted(filters * window_energy, target.filters).astype(np.float32)
        self.lead = (self._hop // 2 - target.first_centre) % self._hop  # Those samples.
        self._first = (target.first_centre + self.lead) // self._hop
        self._step = self._frontend.hop_samples / self._hop

    def __call__(self, theirs: Padded) -> Padded:
        """Adapts whole utterances."""
        lengths = self._frontend.count_frames(theirs.lengths * self._hop)
        count = tf.maximum(self._frontend.count_frames(tf.shape(theirs.values)[1] * self._hop), 1)
        return self._features(tf.pad(theirs.values, [[0, 0], [0, 2], [0, 0]]), count, lengths)

    def chunk(self, theirs: tf.Tensor, frames: int) -> Padded:
        """Returns this many frames, from the `framing` of theirs. An `end_mark` is padding."""
        is_padding = tf.reduce_max(theirs, 2, keepdims=True) > _LOUDER_THAN_AUDIO
        heard = tf.reduce_sum(1 - tf.cast(is_padding, tf.int32), 1)
        lasts = self._first + np.ceil(np.arange(frames) * self._step).astype(np.int32)
        lengths = tf.reduce_sum(tf.cast(lasts < heard, tf.int32), 1)
        return self._features(tf.where(is_padding, 0.0, theirs), frames, lengths)

    def framing(self, frames: int) -> tuple[int, int]:
        """Returns how many of their frames a chunk of ours needs, and by how many it moves on."""
        self._extractor.framing()
        shift, rest = divmod(frames * self._frontend.hop_samples, self._hop)
        if rest:
            raise UserError("its chunk is no multiple of 10 ms. Choose another --chunk_ms")
        return max(self._first + math.ceil((frames - 1) * self._step) + 1, shift), shift

    def _features(self, theirs: tf.Tensor, count: Any, lengths: tf.Tensor) -> Padded:
        # An energy at their floor was somewhere below it, and a whole frame there was silence.
        is_above = tf.cast(theirs > math.log(_FLOOR) + 1e-4, tf.float32)
        share = (is_above + tf.reduce_max(is_above, 2, keepdims=True)) / 2
        energies = _interpolated((tf.exp(theirs) * share)[:, self._first :], self._step, count)
        energies = tf.matmul(energies, self._mixing)
        if isinstance(frontend := self._frontend, ParakeetLogMel):
            logs = standardized_bins(Padded(tf.math.log(energies + 1), lengths)).values
        else:
            logs = tf.math.log(tf.maximum(energies, frontend.p.energy_floor))
        normalized = Padded((logs - frontend.feature_mean) / frontend.feature_stddev, lengths)
        return self._extractor.after_frontend(Padded(normalized.zeroed(), lengths))


def _interpolated(frames: tf.Tensor, step: float, count: Any) -> tf.Tensor:
    """Returns [batch, time, bins] at `count` places that are `step` frames apart."""
    last, places = tf.shape(frames)[1] - 1, step * tf.cast(tf.range(count), tf.float32)
    before = tf.cast(places, tf.int32)
    early, late = (tf.gather(frames, tf.minimum(x, last), axis=1) for x in (before, before + 1))
    return early + (late - early) * tf.expand_dims(places - tf.cast(before, tf.float32), 1)


def _their_filters(bank: Filterbank, scale: Scale) -> NDArray[np.float64]:
    """Returns [frequencies, bins], with as many of the bank's bins as leave no filter empty."""
    filters = mel_kernel(bank)[0]
    if scale == "slaney":
        filters = slaney_filters(bank.sample_rate, bank.fft_size, bank.num_bins, bank.high_hertz)[
            :-1
        ]
    if filters.any(axis=0).all():
        return filters
    return _their_filters(bank._replace(num_bins=(bank.num_bins - 1) // 8 * 8), scale)


def _target_of(frontend: Any, theirs: Filterbank) -> _Target:
    p, rate = frontend.p, frontend.sample_rate
    if type(frontend) is LogMel:
        length, high = frontend.window_samples or 0, p.high_hertz or rate / 2
        bank = theirs._replace(num_bins=p.num_bins, low_hertz=p.low_hertz, high_hertz=high)
        target = _Target(mel_kernel(bank)[0] * np.sum(np.square(window_of(bank))), length // 2)
    elif type(frontend) is ParakeetLogMel and p.fft_size == theirs.fft_size:
        length, filters = p.window_size, slaney_filters(rate, p.fft_size, p.num_bins)[:-1]
        target = _Target(filters * np.sum(np.square(np.hanning(length))) / ADDED_ENERGY, 0)
    else:
        raise UserError(f"its input.frontend is a {type(frontend).__name__}")
    if length != theirs.frame_length or p.preemphasis != _PREEMPHASIS or rate % 200:
        raise UserError(
            f"its input.frontend needs frames of 25 ms, a preemphasis of {_PREEMPHASIS}, and a "
            "sample_rate that is a multiple of 200"
        )
    return target


def _fitted(source: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the non-negative mixing that best makes the target's filters of the source's.

    Beyond their first and last peak, the spectrum is taken to stay as it is.
    """
    wide, low, high = source.copy(), source[:, 0].argmax(), source[:, -1].argmax()
    wide[:low, 0], wide[high:, -1] = source[low, 0], source[high, -1]
    overlaps, gram = wide.T @ target, wide.T @ wide
    mixing = overlaps.copy()
    for _ in range(_FITTING_STEPS):  # Lee and Seung's updates for least squares.
        mixing *= overlaps / np.maximum(gram @ mixing, 1e-300)
    mixing[mixing < 1e-6 * mixing.max(0)] = 0
    return mixing * target.sum(0) / np.maximum(source.sum(0) @ mixing, 1e-300)
