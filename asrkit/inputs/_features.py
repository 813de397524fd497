"""The settings of the front ends and of SpecAugment, bound to their ops."""

import abc
import functools
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import UserError
from asrkit.core import Padded
from asrkit.core._graphs import compiled
from asrkit.core._loudness import loudness
from asrkit.core._padded import one_row
from asrkit.hyperparams import Configurable, Define
from asrkit.hyperparams._params import declared_keys
from asrkit.ops._tensor_ops import KALDI_ENERGY_FLOOR, lingvo_log_mel


class Frontend(Configurable):
    """From audio to features, less `mean` and over `stddev`."""

    _sample_rate: int
    _num_bins: int
    _frame_length: int
    _frame_step: int
    _power_of_features = 1  # That turns what they are the log of into energy.

    def __init__(self, p: Any, mean: Any = None, stddev: Any = None) -> None:
        self.p = p
        self._mean = np.float32(np.zeros(self._num_bins) if mean is None else mean)
        self._stddev = np.float32(np.ones(self._num_bins) if stddev is None else stddev)

    def _num_frames(self, num_samples: Any) -> Any:
        return np.maximum((num_samples - self._frame_length) // self._frame_step + 1, 0)

    def _loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        # Without the mean, each bin counts by how loud it is for that bin.
        nats = np.logaddexp.reduce(features * self._stddev, axis=-1)
        return nats * np.float32(10 * self._power_of_features / np.log(10))

    @functools.cached_property
    def _of_one_row(self) -> Any:
        """`_compute` as one graph, which all streams share."""
        return compiled(lambda x: self._compute(one_row(x)).values[0], tf.TensorSpec([None]))

    @abc.abstractmethod
    def _compute(self, audio: Padded) -> Padded:
        """Of audio at `_sample_rate`. The padding comes out as zeros."""


class Waveform(Frontend):
    """The samples themselves, each as a frame of one value."""

    class Params(Frontend.Params):
        sample_rate: int = Define(
            16000, "Audio is resampled to this rate.", at_least=1000, at_most=768000
        )

    _num_bins = _frame_length = _frame_step = 1

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        self._sample_rate = p.sample_rate
        super().__init__(p)

    def _loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return loudness(features[:, 0], self._sample_rate // 40)

    def _compute(self, audio: Padded) -> Padded:
        return Padded(tf.expand_dims(audio.zeroed(), 2), audio.lengths)


class LingvoLogMel(Frontend):
    """The features that Lingvo's records hold, for models that are trained on them."""

    _sample_rate, _num_bins, _frame_length, _frame_step = 16000, 80, 401, 160
    _power_of_features = 2

    def _compute(self, audio: Padded) -> Padded:
        return lingvo_log_mel(audio, self._mean, self._stddev)


class LogMel(Frontend):
    """Kaldi's log-mel filterbank."""

    class Params(Frontend.Params):
        sample_rate: int = Define(
            16000, "Audio is resampled to this rate.", at_least=1000, at_most=768000
        )
        num_bins: int = Define(80, "Mel bins.", at_least=1, at_most=4096)
        frame_length_ms: float = Define(25.0, "The window.", at_least=3, at_most=80)
        frame_step_ms: float = Define(10.0, "From one frame to the next.", at_least=1)
        low_hertz: float = Define(20.0, "The bottom of the lowest bin.", at_least=0)
        high_hertz: float | None = Define(None, "The top of the highest; None is half the rate.")
        preemphasis: float = Define(0.97, "The share of the previous sample to subtract.")
        energy_floor: float = Define(
            KALDI_ENERGY_FLOOR, "The least energy in a bin, at 16-bit scale.", at_least=1e-30
        )

    def __init__(self, p: Params, mean: Any = None, stddev: Any = None) -> None:
        high = p.sample_rate / 2 if p.high_hertz is None else p.high_hertz
        if not p.low_hertz < high <= p.sample_rate / 2:
            raise UserError(
                f"input.frontend needs low_hertz ({p.low_hertz:g}) < high_hertz ({high:g}) <= "
                f"half of sample_rate ({p.sample_rate})"
            )
        self._sample_rate, self._num_bins = p.sample_rate, p.num_bins
        self._frame_length = int(p.sample_rate * p.frame_length_ms / 1000)
        self._frame_step = int(p.sample_rate * p.frame_step_ms / 1000)
        super().__init__(p, mean, stddev)

    def _compute(self, audio: Padded) -> Padded:
        p = self.p
        return ops.log_mel(
            audio,
            sample_rate=p.sample_rate,
            num_bins=p.num_bins,
            frame_length=self._frame_length,
            frame_step=self._frame_step,
            low_hertz=p.low_hertz,
            high_hertz=p.high_hertz,
            preemphasis=p.preemphasis,
            energy_floor=p.energy_floor,
            mean=self._mean,
            stddev=self._stddev,
        )


class SpecAugment(Configurable):
    """Masks and warps features in training. The defaults are the Conformer paper's."""

    class Params(Configurable.Params):
        freq_mask_count: int = Define(2, "Frequency masks.", at_least=0)
        freq_mask_max_bins: int = Define(27, "The widest frequency mask.", at_least=0)
        time_mask_count: int = Define(10, "Time masks.", at_least=0)
        time_mask_max_frames: int | None = Define(None, "The widest time mask.", at_least=0)
        time_mask_max_ratio: float = Define(
            0.05, "The widest time mask, as a share of the utterance.", at_least=0, at_most=1
        )
        time_masks_per_frame: float = Define(
            0.0,
            "Above 0, the number of time masks follows the length, up to time_mask_count.",
            at_least=0,
            at_most=1,
        )
        time_warp_max_frames: int = Define(0, "The farthest a frame moves.", at_least=0)
        freq_warp_bins: float = Define(
            0.0, "About the farthest a bin moves, as in another voice.", at_least=0, at_most=4096
        )
        filter_gain: float = Define(
            0.0,
            "The size of a random smooth filter, in standard deviations.",
            at_least=0,
            at_most=100,
        )

    def __init__(self, p: Params) -> None:
        self.p = p

    def __call__(self, features: Padded, seeds: tf.Tensor) -> Padded:
        settings = {key: self.p.Get(key) for key in declared_keys(SpecAugment.Params)}
        return ops.spec_augment(features, seeds, **settings)
