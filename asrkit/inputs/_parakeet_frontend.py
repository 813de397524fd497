"""The log-mel features of NVIDIA's Parakeet models."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import Padded
from asrkit.core._loudness import LoudnessRule
from asrkit.hyperparams import Define
from asrkit.inputs._frontends import Frontend
from asrkit.inputs._slaney import slaney_filters
from asrkit.ops import _fused
from asrkit.ops._library import under_xla
from asrkit.ops._plain_layers import exact_convolution, hidden

ADDED_ENERGY = 2.0**-24  # Keeps the logarithm finite.
_ADDED_STDDEV = 1e-5
_USUAL_STDDEV = 3.0  # Of a bin of speech before it is normalised, in nats.


class ParakeetLogMel(Frontend):
    """Parakeet's log-mel features: centred frames, with each bin normalised over the utterance."""

    class Params(Frontend.Params):
        sample_rate: int = Define(
            16000, "Audio is resampled to this rate.", at_least=1000, at_most=768000
        )
        num_bins: int = Define(80, "The number of mel bins.", at_least=1, at_most=4096)
        window_size: int = Define(400, "Samples in a frame's window.", at_least=2, at_most=4096)
        hop_size: int = Define(160, "Samples from one frame to the next.", at_least=1, at_most=4096)
        fft_size: int = Define(
            512, "The window is padded to this many samples.", at_least=2, at_most=4096
        )
        preemphasis: float = Define(0.97, "The share of the previous sample to subtract.")

    p: Params
    window_samples = None
    needs_statistics = False

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        super().__init__(p, mean, stddev)
        if p.fft_size < p.window_size or p.fft_size % 2:
            raise UserError(
                f"input.frontend needs an even fft_size ({p.fft_size}) of at least its "
                f"window_size ({p.window_size})"
            )
        self.sample_rate, self.feature_dim, self.hop_samples = p.sample_rate, p.num_bins, p.hop_size
        # The Fourier transform is a convolution, since not every runtime of an export has an FFT.
        places = np.arange(p.window_size)
        turns = np.outer(places, np.arange(p.fft_size // 2 + 1)) * (2 * np.pi / p.fft_size)
        waves = np.concatenate([np.cos(turns), np.sin(turns)], 1)
        self._dft = (np.hanning(p.window_size)[:, None] * waves)[:, None].astype(np.float32)
        filters = slaney_filters(p.sample_rate, p.fft_size, p.num_bins) / ADDED_ENERGY
        self._filters = filters[None].astype(np.float32)

    def compute_features(self, audio: Padded) -> Padded:
        p, samples = self.p, audio.values
        emphasized = samples - p.preemphasis * tf.pad(samples, [[0, 0], [1, 0]])[:, :-1]
        before = p.fft_size // 2 - (p.fft_size - p.window_size) // 2
        margins = [[0, 0], [before, p.window_size - before]]
        samples = tf.pad(Padded(emphasized, audio.lengths).zeroed(), margins)
        spectrum = _convolve(tf.expand_dims(samples, 2), self._dft, p.hop_size)[:, :-1]
        energy = _convolve(tf.add_n(tf.split(spectrum * spectrum, 2, -1)), self._filters, 1)
        # In units of the added energy, so that silence is exactly 0, whatever rounds its mean.
        return standardized_bins(Padded(tf.math.log(energy + 1), self.count_frames(audio.lengths)))

    def _loudness_rule(self) -> LoudnessRule:
        # In a bin that is nearly empty, as in telephone speech, any click is many deviations.
        return LoudnessRule(_USUAL_STDDEV * self.feature_stddev, ceiling=1.5)


def _convolve(x: tf.Tensor, kernel: NDArray[np.float32], stride: int) -> tf.Tensor:
    if under_xla():
        return exact_convolution(x, kernel, stride)
    bias = tf.zeros([kernel.shape[2]])
    return _fused.strided_convolution(x, hidden(kernel, x), bias, stride)


def standardized_bins(x: Padded) -> Padded:
    """Brings each bin of each row to mean 0, and to an unbiased deviation of 1."""
    counts = tf.reshape(tf.cast(x.lengths, tf.float32), [-1, 1, 1])
    mean = tf.reduce_sum(x.zeroed(), 1, keepdims=True) / tf.maximum(counts, 1)
    centred = Padded(x.values - mean, x.lengths).zeroed()
    variance = tf.reduce_sum(centred * centred, 1, keepdims=True) / tf.maximum(counts - 1, 1)
    return Padded(centred / (tf.sqrt(variance) + _ADDED_STDDEV), x.lengths)
