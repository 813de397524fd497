"""audio/log_mel.cc in plain TensorFlow, for XLA and exports."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._padded import Padded
from asrkit.ops._library import under_xla
from asrkit.ops._plain_layers import exact_convolution, hidden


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
    power = (_power_by_fft if under_xla() else _power_by_convolution)(samples, bank)
    mel = hidden(np.float32(mel_kernel(bank)), samples)
    energy = exact_convolution(tf.sqrt(power) if bank.lingvo else power, mel, 1)
    features = (tf.math.log(tf.maximum(energy, bank.energy_floor)) - mean) / stddev
    frames = tf.maximum(audio.lengths - bank.frame_length + bank.frame_step, 0) // bank.frame_step
    return Padded(Padded(features, frames).zeroed(), frames)


def _power_by_convolution(samples: tf.Tensor, bank: Filterbank) -> tf.Tensor:
    """Returns each frame's power spectrum, without the FFT that an export's runtime may lack."""
    dft = hidden(np.float32(_dft_kernel(bank)), samples)
    spectrum = tf.nn.conv1d(tf.expand_dims(samples, 2), dft, bank.frame_step, "VALID")
    return tf.add_n(tf.split(spectrum * spectrum, 2, -1))


def _power_by_fft(samples: tf.Tensor, bank: Filterbank) -> tf.Tensor:
    """Returns the same with far less work."""
    frames = tf.signal.frame(samples, bank.frame_length, bank.frame_step)
    if not bank.lingvo:
        frames -= tf.reduce_mean(frames, 2, keepdims=True)
    frames -= bank.preemphasis * tf.concat([frames[:, :, :1], frames[:, :, :-1]], 2)
    spectrum = tf.signal.rfft(frames * np.float32(window_of(bank)), [bank.fft_size])[:, :, :-1]
    return tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))


def window_of(bank: Filterbank) -> NDArray[np.float64]:
    """Returns the window, which also brings the samples to 16-bit scale."""
    places = np.maximum(np.arange(bank.frame_length) - bank.lingvo, 0)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * places / (bank.frame_length - 1))
    return 32768 * hann ** (1 if bank.lingvo else 0.85)


def _dft_kernel(bank: Filterbank) -> NDArray[np.float64]:
    """Returns the kernel that gives a frame's spectrum, [frame_length, 1, 2 * frequencies].

    DC removal, pre-emphasis, the window and the DFT are all linear, so the kernel is their response
    to each unit impulse. The real parts come first, and then the imaginary.
    """
    length, places = bank.frame_length, np.arange(bank.frame_length)
    frames = np.eye(length) - (0 if bank.lingvo else 1 / length)
    frames -= bank.preemphasis * frames[:, np.maximum(places - 1, 0)]
    frames *= window_of(bank)
    spectra = np.fft.rfft(frames, bank.fft_size)[:, np.newaxis, :-1]
    return np.concatenate([spectra.real, spectra.imag], -1)


def mel_kernel(bank: Filterbank) -> NDArray[np.float64]:
    """Returns the triangular mel filters, [1, frequencies, bins]."""
    hertz = np.arange(bank.fft_size // 2) * bank.sample_rate / bank.fft_size
    low, high, *mels = np.log1p(np.array([bank.low_hertz, bank.high_hertz, *hertz]) / 700)
    spacing = (high - low) / (bank.num_bins + 1)
    centres = low + spacing * np.arange(1, bank.num_bins + 1)
    return np.maximum(1 - np.abs(np.subtract.outer(mels, centres)) / spacing, 0)[np.newaxis]
