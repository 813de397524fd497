"""A streaming Conformer and its head, with a state of fixed size."""

import tensorflow as tf

from asrkit.core import Padded, Prediction, Stepper
from asrkit.core._layer import step_frames_of
from asrkit.layers import Conformer
from asrkit.tasks.asr._head import FrameHead


class ConformerStepper(Stepper):
    """Attention's past starts empty and grows. It is padded to its full size, and counted."""

    def __init__(self, encoder: Conformer, head: FrameHead) -> None:
        assert encoder.p.chunks
        self._encoder, self._head, self._history = encoder, head, encoder.p.chunks.history
        self._initial, self.chunk = encoder.initial_state(1), step_frames_of(encoder) or 1
        shapes = [each.shape.as_list() for each in tf.nest.flatten(self._initial)]
        keys = [id(block.attention) for block in self._initial.blocks]
        self._growing = [id(each) in keys for each in tf.nest.flatten(self._initial)]
        for shape, grows in zip(shapes, self._growing, strict=True):
            shape[1] = self._history if grows else shape[1]
        self.shapes = [[], [head._context], *shapes]

    def step(self, features: Padded, state: list[tf.Tensor]) -> tuple[Prediction, list[tf.Tensor]]:
        count, context = (tf.cast(each, tf.int32) for each in state[:2])
        pairs = zip(state[2:], self._growing, strict=True)
        pasts = [past[:, :count] if grows else past for past, grows in pairs]
        encoded, new = self._encoder.step(features, tf.nest.pack_sequence_as(self._initial, pasts))
        prediction, context = self._head._greedily(encoded, context)
        count = tf.minimum(count + encoded.lengths[0], self._history)
        pairs = zip(tf.nest.flatten(new), self._growing, strict=True)
        pasts = [self._full_size(past) if grows else past for past, grows in pairs]
        return prediction, [tf.cast(count, tf.float32), tf.cast(context, tf.float32), *pasts]

    def _full_size(self, past: tf.Tensor) -> tf.Tensor:
        return tf.pad(past, [[0, 0], [0, self._history - tf.shape(past)[1]], [0, 0]])
