"""A TdtHead's greedy search for a GPU, which the native one on the host could not keep up with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._searching.searchers import Frames
from asrkit.core import Padded, _bounded_shapes
from asrkit.core._bounded_shapes import padded_to, rounded_up
from asrkit.core._graphs import of_any_size
from asrkit.core._vocabulary import BLANK
from asrkit.ops._found import Result
from asrkit.ops._loops import counted_scan
from asrkit.tasks.asr._tdt import Cursor, TdtHead, greedy_step

_ROWS, _LEAST_FRAMES = 32, 128
_STEPS = 32  # Between two looks of the host at whether all rows have ended.


class DeviceGreedySearch:
    """Finds what `TdtSearcher.search_greedily` does, in compiled loops of a fixed length."""

    def __init__(self, head: TdtHead) -> None:
        self._head, zeros = head, tf.zeros([_ROWS], tf.int32)
        self._start = Cursor(zeros, zeros, zeros, tf.zeros([_ROWS, head.predictor.state_size]))
        frames = Padded(of_any_size(tf.zeros([1, 1, head.p.dim])), tf.TensorSpec([_ROWS], tf.int32))
        cursor = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._start)
        self._advance = _bounded_shapes.compiled_by_xla(self._some_steps, frames, cursor)

    def search_greedily(self, utterances: Sequence[Frames]) -> list[Result]:
        parts = (utterances[at : at + _ROWS] for at in range(0, len(utterances), _ROWS))
        return [result for part in parts for result in self._search(part)]

    def _search(self, utterances: Sequence[Frames]) -> list[Result]:
        lengths = padded_to(np.array(list(map(len, utterances)), np.int32), _ROWS)
        time = rounded_up(lengths.max(), _LEAST_FRAMES, 4)
        values = padded_to(np.stack([padded_to(each, time) for each in utterances]), _ROWS)
        frames, cursor = Padded(tf.constant(values), tf.constant(lengths)), self._start
        steps: list[Any] = []
        while not steps or (cursor.time.numpy() < lengths).any():
            cursor, some = self._advance(frames, cursor)
            steps.append(some)
        ids, firsts, afters, by_token, by_step = (
            np.concatenate(x).T for x in zip(*steps, strict=True)
        )
        lasts = np.minimum(np.maximum(afters - 1, firsts), lengths[:, np.newaxis] - 1)
        return [
            (
                [
                    (
                        int(ids[row, x]),
                        int(firsts[row, x]),
                        int(lasts[row, x]),
                        float(by_token[row, x]),
                    )
                    for x in np.flatnonzero(ids[row] != BLANK)
                ],
                float(by_step[row].sum(dtype=np.float64)),
            )
            for row in range(len(utterances))
        ]

    def _some_steps(self, frames: Padded, start: Cursor) -> tuple[Cursor, Any]:
        """Also returns each step's token, frames before and after, and log probabilities."""

        def step(state: tuple[Cursor, Any], _: tf.Tensor) -> tuple[Cursor, Any]:
            before = state[0]
            after, best, logits = greedy_step(self._head, frames, before)
            by_token, *by_duration = (tf.reduce_max(tf.nn.log_softmax(x), 1) for x in logits)
            whole = tf.where(before.time < frames.lengths, tf.add_n([by_token, *by_duration]), 0.0)
            return after, (best, before.time, after.time, by_token, whole)

        nothing = (*[start.time] * 3, *[tf.zeros([_ROWS])] * 2)
        cursors, steps = counted_scan(step, tf.range(_STEPS), (start, nothing))
        return Cursor(*(each[-1] for each in cursors)), steps
