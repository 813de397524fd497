"""What a task gives to an export: its prediction for one row, in plain ops."""

import abc
from typing import NamedTuple

import tensorflow as tf

from asrkit.core._padded import Padded


class Prediction(NamedTuple):
    tokens: tf.Tensor  # [places]. A 0 is no token.
    scores: Padded | None = None  # [1, frames, columns]: what the tokens were chosen by.


class Stepper(abc.ABC):
    """A model that streams. Its state is float32, of fixed shapes, and starts as zeros."""

    chunk: int  # Each step but the last takes a multiple of this many frames.
    shapes: list[list[int]]

    @abc.abstractmethod
    def step(self, features: Padded, state: list[tf.Tensor]) -> tuple[Prediction, list[tf.Tensor]]:
        """With no valid frame, the state that it returns is not used."""
