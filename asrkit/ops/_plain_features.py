"""audio/log_mel.cc as two convolutions, for XLA and exports. Not every runtime has an FFT."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._padded import Padded
from asrkit.ops._plain_layers import hidden


class Filterbank(NamedTuple):
    """The attributes of the log-mel op. `lingvo` is 1 for Lingvo's features, 0 for Kaldi's."""

    sample_rate: int
    num_bins: int
    frame_length: int
    frame_step: int
    low_hertz: float
    high_hertz: float
    preemphasis: float
    energy_floor: float
    lingvo: int = 0

    @property
    def fft_size(self) -> int:
        return 2 ** ((self.frame_length - 1).bit_length() + self.lingvo)


def log_mel(audio: Padded, mean: tf.Tensor, stddev: tf.Tensor, bank: Filterbank) -> Padded:
    """Returns normalised features, [batch, frames, bins], of audio [batch, samples].

    A batch that is shorter than a frame gives one frame of padding.
    """
    time = tf.shape(audio.values)[1]
    samples = tf.pad(audio.zeroed(), [[0, 0], [0, tf.maximum(bank.frame_length - time, 0)]])
    dft, mel = (hidden(np.float32(x(bank)), samples) for x in (_dft_kernel, _mel_kernel))
    spectrum = tf.nn.conv1d(tf.expand_dims(samples, 2), dft, bank.frame_step, "VALID")
    power = tf.add_n(tf.split(spectrum * spectrum, 2, -1))
    energy = tf.nn.conv1d(tf.sqrt(power) if bank.lingvo else power, mel, 1, "VALID")
    features = (tf.math.log(tf.maximum(energy, bank.energy_floor)) - mean) / stddev
    frames = tf.maximum(audio.lengths - bank.frame_length + bank.frame_step, 0) // bank.frame_step
    return Padded(Padded(features, frames).zeroed(), frames)


def _dft_kernel(bank: Filterbank) -> NDArray[np.float64]:
    """Returns the kernel that gives a frame's spectrum, [frame_length, 1, 2 * frequencies].

    DC removal, pre-emphasis, the window and the DFT are all linear, so the kernel is their response
    to each unit impulse. The real parts come first, and then the imaginary.
    """
    length, places = bank.frame_length, np.arange(bank.frame_length)
    frames = np.eye(length) - (0 if bank.lingvo else 1 / length)
    frames -= bank.preemphasis * frames[:, np.maximum(places - 1, 0)]
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.maximum(places - bank.lingvo, 0) / (length - 1))
    frames *= 32768 * hann ** (1 if bank.lingvo else 0.85)
    spectra = np.fft.rfft(frames, bank.fft_size)[:, np.newaxis, :-1]
    return np.concatenate([spectra.real, spectra.imag], -1)


def _mel_kernel(bank: Filterbank) -> NDArray[np.float64]:
    """Returns the triangular mel filters, [1, frequencies, bins]."""
    hertz = np.arange(bank.fft_size // 2) * bank.sample_rate / bank.fft_size
    low, high, *mels = np.log1p(np.array([bank.low_hertz, bank.high_hertz, *hertz]) / 700)
    spacing = (high - low) / (bank.num_bins + 1)
    centres = low + spacing * np.arange(1, bank.num_bins + 1)
    return np.maximum(1 - np.abs(np.subtract.outer(mels, centres)) / spacing, 0)[np.newaxis]
