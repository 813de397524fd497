"""A streaming encoder and its head, as the graphs that step one stream or many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._searching.network import ChunkEncoder
from asrkit._searching.searchers import Frames
from asrkit.core import Padded, StreamingLayer
from asrkit.core._graphs import compiled
from asrkit.core._padded import one_row
from asrkit.tasks.asr._head import FrameHead


class TracedChunkEncoder(ChunkEncoder):
    """Steps any StreamingLayer, whose state is any structure with a row for each stream."""

    def __init__(self, encoder: StreamingLayer, head: FrameHead) -> None:
        def step(features: tf.Tensor, state: object) -> tuple[tf.Tensor, object]:
            encoded, state = encoder.step(one_row(features), state, None)
            return head.search_frames(encoded.values)[0, : encoded.lengths[0]], state

        def step_all(features: tf.Tensor, state: object) -> tuple[tf.Tensor, object]:
            lengths = tf.fill(tf.shape(features)[:1], tf.shape(features)[1])
            encoded, state = encoder.step(Padded(features, lengths), state, None)
            return head.search_frames(encoded.values)[:, : encoded.lengths[0]], state

        self.chunk = encoder.step_frames or 1
        self.initial_state = encoder.initial_state(1)
        state = tf.nest.map_structure(tf.type_spec_from_value, self.initial_state)
        self._step = compiled(step, tf.TensorSpec([None, encoder.input_dim]), state)
        self.state_specs = _map(_with_any_batch, self.initial_state)
        chunks = tf.TensorSpec([None, None, encoder.input_dim])
        self._step_all = compiled(step_all, chunks, self.state_specs)

    def step(self, features: Frames, state: Any) -> tuple[Frames, Any]:
        frames, state = self._step(features, state)
        return frames.numpy(), state

    def step_each(self, chunks: Sequence[Frames], states: Sequence[Any]) -> list[tuple[Any, Any]]:
        state = _map(lambda *rows: np.concatenate(rows), *states)
        frames, state = _map(np.asarray, self._step_all(np.stack(chunks), state))

        def state_of(row: int) -> Any:  # A view would keep the whole batch alive.
            return _map(lambda x: x[row : row + 1].copy(), state)

        return [(each, state_of(row)) for row, each in enumerate(frames)]


def _map(function: Callable[..., Any], *structures: Any) -> Any:
    """Applies a function to the leaves of structures, but for those that are None."""
    return tf.nest.map_structure(lambda *x: None if x[0] is None else function(*x), *structures)


def _with_any_batch(leaf: Any) -> Any:
    spec = tf.type_spec_from_value(leaf)
    is_tensor = isinstance(spec, tf.TensorSpec)
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) if is_tensor else spec
