"""The feature extractor: how audio becomes a trained model's input."""

from __future__ import annotations

import abc
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asrkit._base import late_tensorflow as tf
from asrkit.core._padded import Padded, stacked


class FeatureStream(abc.ABC):
    """Computes the features of audio that arrives in pieces of any size."""

    @abc.abstractmethod
    def add(self, samples: NDArray[np.float32], is_last: bool) -> NDArray[np.float32]:
        """Takes the next samples, and returns the frames that they complete, [time, dim]."""


class FeatureExtractor(abc.ABC):
    """Turns audio into a model's features, normalised and without augmentation."""

    sample_rate: int
    feature_dim: int
    frame_seconds: float  # From the start of one frame to the start of the next.

    @abc.abstractmethod
    def __call__(self, audio: Padded) -> Padded:
        """Maps samples at `sample_rate`, [batch, samples], to [batch, time, feature_dim]."""

    @abc.abstractmethod
    def framing(self) -> tuple[int, int]:
        """Returns a frame's length and step in samples.

        Raises UserError if a frame depends on other samples too, so that it cannot stream.
        """

    @abc.abstractmethod
    def open_stream(self, sample_rate: int) -> FeatureStream:
        """Starts on audio at any rate. The stream gives the same frames as `__call__`."""

    @abc.abstractmethod
    def loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns each frame's level in decibels, above any fixed reference, for word times."""


class ArrayExtractor(FeatureExtractor):
    """An exported model's extractor. Its batches, and its transcriber's, hold NumPy arrays."""


def batch_for(extractor: FeatureExtractor, rows: Sequence[NDArray[np.float32]]) -> Padded:
    """Returns rows of samples or of features as a batch for the model that has this extractor."""
    batch = stacked(rows)
    return batch if isinstance(extractor, ArrayExtractor) else Padded(*map(tf.constant, batch))


def features_spec(feature_dim: int) -> Padded:
    """Returns the signature of features with any batch size and length."""
    return Padded(tf.TensorSpec([None, None, feature_dim]), tf.TensorSpec([None], tf.int32))
