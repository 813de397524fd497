"""An attention head as the graphs that its search, its rescoring and its word times call."""

from typing import Any

import tensorflow as tf

from asrkit._searching.network import AttentionDecoder
from asrkit._searching.searchers import Frames
from asrkit.core import Padded
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._method_order import is_overridden
from asrkit.core._padded import one_row
from asrkit.tasks.asr._attention import (
    AttentionHead,
    DecoderOutput,
    label_log_probs,
    next_logits,
    started,
    teacher_forced,
)
from asrkit.tasks.asr._head import floored, log_softmax


class TracedAttentionDecoder(AttentionDecoder):
    """Runs any AttentionHead. `graphs` has the tf.function behind each method, by its name."""

    def __init__(self, head: AttentionHead, input_dim: int) -> None:
        self._head = head
        self._has_filters = head.p.logit_filters or is_overridden(
            head, "apply_logit_filters", AttentionHead
        )
        frames, numbers = tf.TensorSpec([None, input_dim]), tf.TensorSpec([None], tf.int32)
        tokens = tf.TensorSpec([None, None], tf.int32)
        start = compiled(lambda encoded: started(head, one_row(encoded)), frames)
        memory, state = map(of_any_size, start.get_concrete_function().structured_outputs)
        self.graphs = {
            "start": start,
            "step": compiled(self._next_log_probs, memory, state, numbers, tokens),
            "scores": compiled(self._filtered_scores, frames, Padded(tokens, numbers)),
            "timing": compiled(self._scores_and_attention, frames, Padded(tokens, numbers)),
        }

    def start(self, encoded: Frames) -> tuple[Any, Any]:
        return self.graphs["start"](encoded)

    def step(self, memory: Any, state: Any, parents: Any, tokens: Any) -> tuple[Any, Any]:
        return self.graphs["step"](memory, state, parents, tokens)

    def scores(self, encoded: Frames, labels: Padded) -> Any:
        return self.graphs["scores"](encoded, labels)

    def timing(self, encoded: Frames, labels: Padded) -> tuple[Any, Any]:
        return self.graphs["timing"](encoded, labels)

    def _next_log_probs(
        self, memory: Any, state: Any, parents: tf.Tensor, tokens: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        state = tf.nest.map_structure(lambda each: tf.gather(each, parents), state)
        logits, state = next_logits(self._head, memory, state, tokens)
        return log_softmax(logits), state

    def _filtered_scores(self, encoded: tf.Tensor, labels: Padded) -> tf.Tensor:
        logits, ids = self._forced(encoded, labels).logits, labels.zeroed()
        if not self._has_filters:
            return label_log_probs(log_softmax(floored(logits)), labels).zeroed()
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
