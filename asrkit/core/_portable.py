"""What a task gives to an exported graph: its prediction for one row, in plain ops."""

import abc
from typing import NamedTuple

import tensorflow as tf

from asrkit.core._padded import Padded


class Prediction(NamedTuple):
    """The tokens that a model predicts for one utterance, and the scores that chose them."""

    tokens: tf.Tensor  # [places], int32. A 0 is an empty place.
    scores: Padded | None = None  # [1, frames, columns]


class Stepper(abc.ABC):
    """A model as a function of a chunk and a state, which is float32 and starts as zeros."""

    chunk: int  # Each step but the last takes a multiple of this many feature frames.
    shapes: list[list[int]]  # The fixed shape of each tensor in the state.

    @abc.abstractmethod
    def step(self, features: Padded, state: list[tf.Tensor]) -> tuple[Prediction, list[tf.Tensor]]:
        """Returns the prediction for a chunk, [1, time, feature_dim], and the next state.

        If the chunk has no valid frame, that state is not used.
        """
