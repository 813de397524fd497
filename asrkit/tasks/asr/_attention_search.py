"""Runs an attention head for the native beam search, for rescoring, and to time its tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.core import Padded
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._padded import one_row
from asrkit.core._vocabulary import BLANK
from asrkit.ops._found import Result, Token, ids_of
from asrkit.ops._search import AttentionSearch, align_ctc
from asrkit.tasks.asr._attention import (
    AttentionHead,
    DecoderOutput,
    label_log_probs,
    next_logits,
    started,
    teacher_forced,
)
from asrkit.tasks.asr._head import floored, log_softmax
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._searchers import Frames


class AttentionSearcher:
    """Searches, rescores and aligns one utterance at a time with an attention head.

    `ctc` is always the CTC head's log probabilities, or None if there is no such head.
    """

    def __init__(self, head: AttentionHead, input_dim: int) -> None:
        self._head = head
        frames, numbers = tf.TensorSpec([None, input_dim]), tf.TensorSpec([None], tf.int32)
        tokens = tf.TensorSpec([None, None], tf.int32)
        self._start = compiled(lambda encoded: started(head, one_row(encoded)), frames)
        memory, state = map(of_any_size, self._start.get_concrete_function().structured_outputs)
        self._step = compiled(self._next_log_probs, memory, state, numbers, tokens)
        self._scores = compiled(self._filtered_scores, frames, Padded(tokens, numbers))
        self._timing = compiled(self._scores_and_attention, frames, Padded(tokens, numbers))

    def search(self, search: Search, encoded: Frames, ctc: Frames | None) -> list[Result]:
        """Returns the best hypotheses of a beam search. Their tokens have no frames yet."""
        weight = 0 if ctc is None else search.p.ctc_weight
        memory, state = self._start(encoded)
        tokens = np.full([1, 1], BLANK, np.int32)
        log_probs, state = self._step(memory, state, np.zeros(1, np.int32), tokens)
        if ctc is None:
            ctc = np.zeros([0, log_probs.shape[1]], np.float32)
        # Some spare results, because different tokens can spell the same text.
        results = 2 * search.p.nbest - 1
        beam = AttentionSearch(search.fusion, search.beam_width, results, len(encoded), weight, ctc)
        while True:
            parents, newest = np.array(beam.step(log_probs.numpy()), np.int32)
            if not len(parents):
                return beam.results()
            tokens = np.column_stack([tokens[parents], newest])
            log_probs, state = self._step(memory, state, parents, tokens)

    def rescore(self, search: Search, encoded: Frames, by_ctc: Sequence[Result]) -> list[Result]:
        """Returns CTC's hypotheses, best first by the scores of both heads."""
        ids = [ids_of(result) for result in by_ctc]
        totals = self._scores(encoded, padded_ids(ids)).numpy().sum(axis=1).tolist()
        results = []
        for (tokens, score), row, total in zip(by_ctc, ids, totals, strict=True):
            ctc = score - search.fusion.score(row)
            results.append((tokens, score + (1 - search.p.ctc_weight) * (total - ctc)))
        return sorted(results, key=lambda result: -result[1])

    def align(
        self, search: Search, encoded: Frames, ctc: Frames | None, ids: Sequence[int]
    ) -> Result | None:
        """Times the ids by CTC, or else by where the head attends. Confidence is both heads'."""
        (log_probs,), (attention,) = (x.numpy() for x in self._timing(encoded, padded_ids([ids])))
        found = None if ctc is None else align_ctc(ctc, ids)
        weight = search.p.ctc_weight if found else 0
        if not found:  # Each token is a class of its own, and a blank costs nothing.
            by_frame = np.pad(np.log(attention[:-1, : len(encoded)].T + 1e-9), [(0, 0), (1, 0)])
            found = align_ctc(by_frame, range(1, len(ids) + 1))
        if not found:
            return None
        tokens: list[Token] = [
            (id, first, last, weight * by_ctc + (1 - weight) * float(own))
            for id, (_, first, last, by_ctc), own in zip(ids, found[0], log_probs, strict=False)
        ]
        return tokens, weight * found[1] + (1 - weight) * float(log_probs.sum())

    def _next_log_probs(
        self, memory: Any, state: Any, parents: tf.Tensor, tokens: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        state = tf.nest.map_structure(lambda each: tf.gather(each, parents), state)
        logits, state = next_logits(self._head, memory, state, tokens)
        return log_softmax(logits), state

    def _filtered_scores(self, encoded: tf.Tensor, labels: Padded) -> tf.Tensor:
        """Returns the log probabilities that a search would give these rows' tokens and ends."""
        logits, ids = self._forced(encoded, labels).logits, labels.zeroed()
        by_place = tf.map_fn(
            lambda place: self._head.apply_logit_filters(logits[:, place], ids[:, :place]),
            tf.range(tf.shape(logits)[1]),
            fn_output_signature=logits.dtype,
        )
        log_probs = log_softmax(floored(tf.transpose(by_place, [1, 0, 2])))
        return label_log_probs(log_probs, labels).zeroed()

    def _scores_and_attention(
        self, encoded: tf.Tensor, labels: Padded
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Leaves the filters out, since a known text may have tokens that they forbid."""
        logits, attention_weights, _ = self._forced(encoded, labels)
        return label_log_probs(log_softmax(logits), labels).zeroed(), attention_weights

    def _forced(self, encoded: tf.Tensor, labels: Padded) -> DecoderOutput:
        copies = Padded(*(tf.repeat(each, tf.size(labels.lengths), 0) for each in one_row(encoded)))
        return teacher_forced(self._head, copies, labels, None)


def padded_ids(rows: Sequence[Sequence[int]]) -> Padded:
    """Returns lists of token ids as a batch, [rows, tokens]."""
    ids = np.zeros([len(rows), max(map(len, rows))], np.int32)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
    return Padded(tf.constant(ids), tf.constant([len(row) for row in rows]))
