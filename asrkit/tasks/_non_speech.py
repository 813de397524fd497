"""Synthetic sounds that are not speech, over which a model is taught to stay silent."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import FeatureExtractor
from asrkit.core._padded import one_row


def non_speech(
    extractor: FeatureExtractor, most_seconds: float, random: np.random.RandomState
) -> NDArray[np.float32]:
    """Returns the features, [time, dim], of such sounds, at any loudness."""
    seconds = most_seconds / 30 ** random.random_sample()
    samples = sounds(seconds, extractor.sample_rate, random)
    samples *= 10 ** random.uniform(-3.5, 0) / (np.abs(samples).max() or 1)
    with tf.device("CPU"):
        features = extractor(one_row(tf.constant(samples, tf.float32)))
    return np.asarray(features.values[0, : features.lengths[0]])


def sounds(seconds: float, rate: int, random: np.random.RandomState) -> NDArray[np.float64]:
    """Returns the samples of up to three noises and tones."""
    time = np.arange(int(seconds * rate)) / rate
    samples = np.zeros(len(time))
    for _ in range(random.randint(1, 4)):
        sound = _noise(len(time), random) if random.random_sample() < 0.6 else _tone(time, random)
        samples += sound / (sound.std() or 1) * _envelope(time, random)
    return samples


def _noise(count: int, random: np.random.RandomState) -> NDArray[np.float64]:
    """Returns noise whose spectrum is a random smooth curve."""
    spectrum = np.fft.rfft(random.normal(size=count))
    octaves = np.log2(np.linspace(1, 256, len(spectrum)))
    decibels = np.interp(octaves, range(9), np.cumsum(random.normal(-2, 8, 9)))
    return np.fft.irfft(spectrum * 10 ** (decibels / 20), count)


def _tone(time: NDArray[np.float64], random: np.random.RandomState) -> NDArray[np.float64]:
    """Returns harmonics of a pitch that glides or leaps, as in a hum, a siren or a tune."""
    notes = time / 10 ** random.uniform(-0.8, 0.7)
    octaves = random.normal(random.uniform(6, 10), random.uniform(0, 0.5), int(notes[-1]) + 2)
    places = np.floor(notes) if random.random_sample() < 0.5 else notes
    pitch = 2 ** np.interp(places, range(len(octaves)), octaves)
    phase = 2 * np.pi * np.cumsum(pitch) * time[1]
    return np.sum([random.rand() * np.sin(k * phase) for k in range(1, random.randint(2, 9))], 0)


def _envelope(time: NDArray[np.float64], random: np.random.RandomState) -> NDArray[np.float64]:
    """Returns a loudness that is steady, or comes in bursts that die away."""
    if random.random_sample() < 0.4:
        return np.ones(len(time))
    bursts = np.sort(
        np.append(random.uniform(0, time[-1], int(random.uniform(0.3, 4) * time[-1])), 0)
    )
    since = time - bursts[np.searchsorted(bursts, time, "right") - 1]
    return np.exp(-since / 10 ** random.uniform(-1.7, 0))
