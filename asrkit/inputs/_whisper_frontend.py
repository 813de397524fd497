"""Whisper's front end."""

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

_FFT_SIZE, _HOP = 400, 160
_DECIBELS_PER_UNIT = 40
_RANGE = 80 / _DECIBELS_PER_UNIT


class WhisperLogMel(Frontend):
    """Whisper's log-mel spectrogram, 100 frames a second, with a floor 80 dB below its peak.

    It gives the frames that overlap the audio. Whisper pads a window with silence, whose frames are
    all at the floor, so the encoder adds those.
    """

    class Params(Frontend.Params):
        num_bins: int | None = Define(
            80,
            "The number of mel bins. None takes that of train.init_from.",
            at_least=1,
            at_most=4096,
            role="inherited",
        )
        window_frames: int | None = Define(
            3000,
            "The frames in the encoder's window: audio that fits it gets no more. None takes that "
            "of train.init_from.",
            at_least=2,
            role="inherited",
        )

    sample_rate, hop_samples, window_samples = 16000, _HOP, None
    needs_statistics = False

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        super().__init__(p, mean, stddev)
        if p.num_bins is None or p.window_frames is None:
            raise UserError("a key of input.frontend is None, so it needs train.init_from")
        self.feature_dim, self._window_frames = p.num_bins, p.window_frames
        self._dft = _windowed_dft()
        self._filters = slaney_filters(self.sample_rate, _FFT_SIZE, p.num_bins).astype(np.float32)

    def count_frames(self, num_samples: Any) -> Any:
        ops = tf if tf.is_tensor(num_samples) else np
        overlapping = (num_samples + _FFT_SIZE // 2 + _HOP - 1) // _HOP
        most = ops.maximum((num_samples + _HOP - 1) // _HOP, self._window_frames)
        return ops.minimum(overlapping, most) * ops.sign(num_samples)

    def compute_features(self, audio: Padded) -> Padded:
        lengths = self.count_frames(audio.lengths)
        samples = tf.expand_dims(self._with_margins(audio), 2)
        spectrum = _fused.strided_convolution(
            samples, self._dft, tf.zeros(self._dft.shape[2]), _HOP
        )
        power = tf.add_n(tf.split(tf.square(spectrum), 2, -1))
        energy = _fused.linear(power, self._filters, tf.zeros(self.feature_dim))
        values = 1 + tf.math.log(tf.maximum(energy, 1e-10)) * (10 / np.log(10) / _DECIBELS_PER_UNIT)
        valid = tf.expand_dims(Padded(values, lengths).mask(), 2)
        peak = tf.reduce_max(tf.where(valid, values, -np.inf), [1, 2], keepdims=True)
        return Padded(tf.maximum(values, peak - _RANGE), lengths)

    def _loudness_rule(self) -> LoudnessRule:
        return LoudnessRule(_DECIBELS_PER_UNIT * np.log(10) / 10 * self.feature_stddev)

    def _with_margins(self, audio: Padded) -> tf.Tensor:
        """Returns the samples that the frames cover, which are centred on multiples of the hop.

        The audio is followed by silence, and is mirrored at its start and at the window's end.
        """
        half, end = _FFT_SIZE // 2, self._window_frames * _HOP
        samples = tf.pad(audio.zeroed(), [[0, 0], [0, _FFT_SIZE]])
        places = tf.range(-half, tf.shape(samples)[1])
        mirrored = tf.maximum(tf.minimum(tf.abs(places), 2 * (end - 1) - places), 0)
        fits = tf.expand_dims(audio.lengths <= end, 1)
        return tf.where(fits, *(tf.gather(samples, x, axis=1) for x in (mirrored, tf.abs(places))))


def _windowed_dft() -> NDArray[np.float32]:
    """Returns the kernel that gives a frame's real and then imaginary parts, [400, 1, 402]."""
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(_FFT_SIZE) / _FFT_SIZE)
    spectra = np.fft.rfft(np.diag(hann))[:, np.newaxis]
    return np.concatenate([spectra.real, spectra.imag], -1).astype(np.float32)
