"""Runs an attention head for the native search, for rescoring, and for the times of its tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._padded import one_row
from asrkit.ops._found import Result, Token, ids_of
from asrkit.ops._search import AttentionSearch, align_ctc
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._head import BLANK, log_softmax
from asrkit.tasks.asr._search import Search

Frames = NDArray[np.float32]  # Of one utterance.


class AttentionSearches:
    """`ctc` is always the CTC head's log probabilities, or None if there is no such head."""

    def __init__(self, head: AttentionHead, input_dim: int, search: Search) -> None:
        self._head, self._search = head, search
        frames, numbers = tf.TensorSpec([None, input_dim]), tf.TensorSpec([None], tf.int32)
        self._start = compiled(lambda encoded: head._start(one_row(encoded)), frames)
        memory, state = self._start.get_concrete_function().structured_outputs
        self._step = compiled(self._next, of_any_size(memory), of_any_size(state), numbers, numbers)
        labels = Padded(tf.TensorSpec([None, None], tf.int32), numbers)
        self._forced = compiled(self._given, frames, labels)

    def search(self, encoded: Frames, ctc: Frames | None) -> list[Result]:
        """The tokens have no frames yet."""
        search, weight = self._search, 0 if ctc is None else self._search.p.ctc_weight
        if ctc is None:
            ctc = np.zeros([0, len(search._spellings)], np.float32)
        # Some spare results, because different tokens can spell the same text.
        results = 2 * search.p.nbest - 1
        beam = AttentionSearch(
            search._fusion, search._beam_size, results, len(encoded), weight, ctc
        )
        (memory, state), parents, tokens = self._start(encoded), [0], [BLANK]
        while tokens:
            log_probs, state = self._step(memory, state, *np.array([parents, tokens], np.int32))
            parents, tokens = beam.step(log_probs.numpy())
        return beam.results()

    def rescore(self, encoded: Frames, by_ctc: Sequence[Result]) -> list[Result]:
        ids = [ids_of(result) for result in by_ctc]
        totals = self._forced(encoded, _labels(ids))[0].numpy().sum(axis=1).tolist()
        results = []
        for (tokens, score), row, total in zip(by_ctc, ids, totals, strict=True):
            ctc = score - self._search._fusion.score(row)
            results.append((tokens, score + (1 - self._search.p.ctc_weight) * (total - ctc)))
        return sorted(results, key=lambda result: -result[1])

    def align(self, encoded: Frames, ctc: Frames | None, ids: Sequence[int]) -> Result | None:
        """By CTC, or else by where the head attends. A token's confidence is both heads'."""
        (log_probs,), (shares,) = (each.numpy() for each in self._forced(encoded, _labels([ids])))
        found = None if ctc is None else align_ctc(ctc, ids)
        weight = self._search.p.ctc_weight if found else 0
        if not found:  # Each token is a class of its own, and a blank costs nothing.
            by_frame = np.pad(np.log(shares[:-1, : len(encoded)].T + 1e-9), [(0, 0), (1, 0)])
            found = align_ctc(by_frame, range(1, len(ids) + 1))
        if not found:
            return None
        tokens: list[Token] = [
            (id, first, last, weight * by_ctc + (1 - weight) * float(own))
            for id, (_, first, last, by_ctc), own in zip(ids, found[0], log_probs, strict=False)
        ]
        return tokens, weight * found[1] + (1 - weight) * float(log_probs.sum())

    def _next(self, memory: Any, state: Any, parents: tf.Tensor, tokens: tf.Tensor) -> Any:
        state = tf.nest.map_structure(lambda each: tf.gather(each, parents), state)
        logits, _, state = self._head._write(memory, state, tf.expand_dims(tokens, 1), None)
        return log_softmax(logits[:, 0]), state

    def _given(self, encoded: tf.Tensor, labels: Padded) -> tuple[tf.Tensor, tf.Tensor]:
        copies = Padded(*(tf.repeat(each, tf.size(labels.lengths), 0) for each in one_row(encoded)))
        log_probs, written = self._head._forced(copies, labels, None)
        return log_probs.zeroed(), written.shares


def _labels(rows: Sequence[Sequence[int]]) -> Padded:
    ids = np.zeros([len(rows), max(map(len, rows))], np.int32)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
    return Padded(tf.constant(ids), tf.constant([len(row) for row in rows]))
