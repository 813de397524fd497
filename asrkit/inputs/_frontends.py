"""Front ends: from audio samples to frames of features."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import UserError
from asrkit._base.user_code import refuse_uncalled
from asrkit.core import Padded
from asrkit.core._loudness import LoudnessRule
from asrkit.core._method_order import is_overridden
from asrkit.hyperparams import Configurable, Define
from asrkit.ops._tensor_ops import KALDI_ENERGY_FLOOR, lingvo_log_mel


class Frontend(Configurable):
    """Turns audio into frames of features.

    A subclass sets the four sizes below, and defines `compute_features`.
    """

    sample_rate: int  # Audio is resampled to this rate first.
    feature_dim: int
    hop_samples: int  # From the start of one frame to the start of the next.
    window_samples: int | None
    """Frame n depends only on this many samples from `n * hop_samples`. With None, a frame may
    depend on the whole utterance, and the model cannot stream."""

    needs_statistics = True  # Whether the training set's mean and deviation normalise it.

    def __init__(self, p: Any, mean: Any = None, stddev: Any = None) -> None:
        """`mean` and `stddev` are [feature_dim], or None while they are being measured."""
        refuse_uncalled(self, _compute="compute_features")
        self.p = p
        self.feature_mean = np.float32(0 if mean is None else mean)
        self.feature_stddev = np.float32(1 if stddev is None else stddev)

    @abc.abstractmethod
    def compute_features(self, audio: Padded) -> Padded:
        """Maps [batch, samples] to [batch, time, feature_dim], before normalisation.

        The audio is padded with zeros, to at least one window. The lengths that it returns are
        `count_frames(audio.lengths)`.
        """

    def count_frames(self, num_samples: Any) -> Any:
        """Returns the frames in audio of these lengths, which are a tensor or a NumPy array."""
        window = self.window_samples or self.hop_samples
        maximum = tf.maximum if tf.is_tensor(num_samples) else np.maximum
        return maximum(num_samples - window + self.hop_samples, 0) // self.hop_samples

    def normalized_features(self, audio: Padded) -> Padded:
        """Returns `compute_features`, less the mean and over the deviation, padded with zeros."""
        missing = (self.window_samples or self.hop_samples) - tf.shape(audio.values)[1]
        samples = tf.pad(audio.zeroed(), [[0, 0], [0, tf.maximum(missing, 0)]])
        values, lengths = self.compute_features(Padded(samples, audio.lengths))
        values = tf.ensure_shape(values, [None, None, self.feature_dim])
        normalized = Padded((values - self.feature_mean) / self.feature_stddev, lengths)
        return Padded(normalized.zeroed(), lengths)

    def frame_loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns the decibels of each normalised frame, [time], by which words are trimmed.

        By default the features are taken to be natural logarithms of energies.
        """
        return self._loudness_rule().apply(features)

    def _loudness_rule(self) -> LoudnessRule:
        return LoudnessRule(self.feature_stddev)

    def matches_lingvo_records(self) -> bool:
        """Returns whether the features in Lingvo's records can stand for `compute_features`."""
        return False


class Waveform(Frontend):
    """The samples themselves, each as a frame of one value."""

    class Params(Frontend.Params):
        sample_rate: int = Define(
            16000, "Audio is resampled to this rate.", at_least=1000, at_most=768000
        )

    feature_dim = hop_samples = window_samples = 1
    needs_statistics = False

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        super().__init__(p, mean, stddev)
        self.sample_rate = p.sample_rate

    def compute_features(self, audio: Padded) -> Padded:
        return Padded(tf.expand_dims(audio.zeroed(), 2), audio.lengths)

    def normalized_features(self, audio: Padded) -> Padded:
        if self.needs_statistics or is_overridden(self, "compute_features", Waveform):
            return super().normalized_features(audio)
        return self.compute_features(audio)

    def _loudness_rule(self) -> LoudnessRule:
        return LoudnessRule(span=self.sample_rate // 40)


class _Filterbank(Frontend):
    """A front end whose op can normalise in the same pass."""

    @abc.abstractmethod
    def _run_op(self, audio: Padded, mean: Any, stddev: Any) -> Padded:
        """Returns the features less `mean` and over `stddev`, which are [feature_dim]."""

    def compute_features(self, audio: Padded) -> Padded:
        ones = np.ones(self.feature_dim, np.float32)
        return self._run_op(audio, 0 * ones, ones)

    def normalized_features(self, audio: Padded) -> Padded:
        if is_overridden(self, "compute_features", _Filterbank):
            return super().normalized_features(audio)
        mean, stddev = (
            each if np.ndim(each) else np.full(self.feature_dim, each)
            for each in (self.feature_mean, self.feature_stddev)
        )
        return self._run_op(audio, mean, stddev)


class LingvoLogMel(_Filterbank):
    """The log-mel features that Lingvo's records hold, for models that are trained on them."""

    sample_rate, feature_dim, window_samples, hop_samples = 16000, 80, 401, 160

    def _run_op(self, audio: Padded, mean: Any, stddev: Any) -> Padded:
        return lingvo_log_mel(audio, mean, stddev)

    def _loudness_rule(self) -> LoudnessRule:
        return LoudnessRule(self.feature_stddev, power=2)

    def matches_lingvo_records(self) -> bool:
        methods = ("compute_features", "normalized_features")
        return not any(is_overridden(self, name, LingvoLogMel) for name in methods)


class LogMel(_Filterbank):
    """Kaldi's log-mel filterbank."""

    class Params(Frontend.Params):
        sample_rate: int = Define(
            16000, "Audio is resampled to this rate.", at_least=1000, at_most=768000
        )
        num_bins: int = Define(80, "The number of mel bins.", at_least=1, at_most=4096)
        frame_length_ms: float = Define(
            25.0, "The length of a frame's window.", at_least=3, at_most=80
        )
        frame_step_ms: float = Define(10.0, "The time from one frame to the next.", at_least=1)
        low_hertz: float = Define(20.0, "The bottom of the lowest bin.", at_least=0)
        high_hertz: float | None = Define(
            None, "The top of the highest bin. None is half the sample rate."
        )
        preemphasis: float = Define(0.97, "The share of the previous sample to subtract.")
        energy_floor: float = Define(
            KALDI_ENERGY_FLOOR, "The least energy in a bin, at 16-bit scale.", at_least=1e-30
        )

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        super().__init__(p, mean, stddev)
        high = p.sample_rate / 2 if p.high_hertz is None else p.high_hertz
        if not p.low_hertz < high <= p.sample_rate / 2:
            raise UserError(
                f"input.frontend needs low_hertz ({p.low_hertz:g}) < high_hertz ({high:g}) <= "
                f"half of sample_rate ({p.sample_rate})"
            )
        # Not assigned, since a subclass may have a property of that name.
        vars(self).update(sample_rate=p.sample_rate)
        self.feature_dim = p.num_bins
        self.window_samples = self._window = int(p.sample_rate * p.frame_length_ms / 1000)
        self.hop_samples = self._hop = int(p.sample_rate * p.frame_step_ms / 1000)

    def _run_op(self, audio: Padded, mean: Any, stddev: Any) -> Padded:
        p = self.p
        return ops.log_mel(
            audio,
            sample_rate=p.sample_rate,
            num_bins=p.num_bins,
            frame_length=self._window,
            frame_step=self._hop,
            low_hertz=p.low_hertz,
            high_hertz=p.high_hertz,
            preemphasis=p.preemphasis,
            energy_floor=p.energy_floor,
            mean=mean,
            stddev=stddev,
        )
