"""A streaming encoder and its head, in the form that an exported graph steps through."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Layer, Padded, Prediction, Stepper
from asrkit.core._layer import require_streaming
from asrkit.tasks.asr._head import FrameHead


class EncoderStepper(Stepper):
    """Keeps the state of any StreamingLayer, and of a greedy search, as float32 tensors.

    They are a flag that the stream has begun, the head's context, and the encoder's state. Until
    the flag is set, the encoder's `initial_state` stands in for the zeros that a caller gives.
    """

    def __init__(self, encoder: Layer, head: FrameHead) -> None:
        self._encoder, self._head = require_streaming(encoder), head
        self.chunk = self._encoder.step_frames or 1
        with tf.init_scope():
            self._structure = self._encoder.initial_state(1)
            self._initial = [np.asarray(each) for each in _tensors(self._structure)]
        self.shapes = [
            [],
            [head.greedy_context_size()],
            *(list(each.shape) for each in self._initial),
        ]

    def step(self, features: Padded, state: list[tf.Tensor]) -> tuple[Prediction, list[tf.Tensor]]:
        has_begun, context, *stored = state
        pairs = zip(stored, self._initial, strict=True)
        restored = (_restored(each, initial, has_begun) for each, initial in pairs)
        old = tf.nest.map_structure(lambda x: x if x is None else next(restored), self._structure)
        encoded, new = self._encoder.step(features, old, None)
        context = tf.cast(context, self._head.greedy_context_dtype)
        prediction, context = self._head.greedy_for_export(encoded, context)
        parts = [tf.ones([]), context, *_tensors(new)]
        return prediction, [tf.cast(each, tf.float32) for each in parts]


def _restored(stored: tf.Tensor, initial: NDArray[Any], has_begun: tf.Tensor) -> tf.Tensor:
    """Returns one tensor of the encoder's state in its own type: `initial` in a new stream."""
    if initial.any():
        stored = tf.where(has_begun > 0, stored, initial.astype(np.float32))
    return tf.cast(stored, initial.dtype)


def _tensors(state: object) -> list[tf.Tensor]:
    """Returns the leaves of a state in order, without those that are None."""
    return [each for each in tf.nest.flatten(state) if each is not None]
