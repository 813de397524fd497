"""The base class of heads that write a token at a time, attending to the encoder's frames."""

import abc
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded, Seed
from asrkit.core._graphs import of_any_size
from asrkit.core._vocabulary import BLANK
from asrkit.hyperparams import Define
from asrkit.tasks.asr._head import Head, floored, log_softmax
from asrkit.tasks.asr._logit_filters import LogitFilter


class DecoderOutput(NamedTuple):
    """What an attention head computes from the tokens that it reads."""

    logits: tf.Tensor  # [batch, tokens, vocabulary], for the token after each.
    attention_weights: tf.Tensor  # [batch, tokens, time]. Without a CTC head they time the words.
    state: Any  # After the last token.


class AttentionHead(Head):
    """A decoder that writes a token at a time, and at most one for each frame. Token 0 starts and
    ends a text.
    """

    class Params(Head.Params):
        dim: int = Define(256, "The width of the decoder.", at_least=2)
        dropout: float = Define(
            0.1, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )
        label_smoothing: float = Define(
            0.1,
            "The share of each target that is spread over all tokens, in the training loss only.",
            at_least=0,
            at_most=1,
        )
        logit_filters: list[LogitFilter.Params] = Define(
            [], "Rules that change the logits in every search, applied in order.", role="search"
        )

    def __init__(self, p: Any, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._logit_filters = [each.Instantiate(vocab_size) for each in p.logit_filters]

    @abc.abstractmethod
    def start_decoder(self, encoded: Padded) -> tuple[Any, Any]:
        """Returns a memory of the frames, [batch, time, input_dim], and the first state.

        Both are structures of tensors, [batch, ..., size] each, where `size` is fixed or unknown
        from the start. Every row of `encoded` has a frame, and zeros in its padding.
        """

    @abc.abstractmethod
    def run_decoder(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        """Reads the next tokens, [batch, tokens]. A memory of one row must serve all rows."""

    def apply_logit_filters(self, logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """Returns the logits, [rows, vocabulary], by which the token after `tokens` is chosen."""
        for each in self._logit_filters:
            logits = each.apply(logits, tokens)
        return logits

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        log_probs = log_softmax(teacher_forced(self, encoded, labels, seed).logits)
        right, lengths = label_log_probs(log_probs, labels)
        if seed:
            right += self.p.label_smoothing * (tf.reduce_mean(log_probs, 2) - right)
        return -tf.reduce_sum(Padded(right, lengths).zeroed(), 1)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        return np.maximum(labels.row_lengths().numpy(), 1)

    def decode(self, encoded: Padded) -> Padded:
        memory, state = started(self, encoded)

        def advance(tokens: tf.Tensor, goes_on: tf.Tensor, state: Any) -> tuple[Any, ...]:
            logits, state = next_logits(self, memory, state, tokens)
            best = tf.where(goes_on, tf.argmax(logits, -1, tf.int32), BLANK)
            goes_on = (best != BLANK) & (tf.shape(tokens)[1] < encoded.lengths)
            return tf.concat([tokens, tf.expand_dims(best, 1)], 1), goes_on, state

        tokens, _, _ = tf.while_loop(
            lambda tokens, goes_on, state: tf.reduce_any(goes_on),
            advance,
            (tf.fill([tf.size(encoded.lengths), 1], BLANK), encoded.lengths > 0, state),
            (tf.TensorShape([None, None]), tf.TensorShape([None]), of_any_size(state)),
        )
        return Padded(tokens[:, 1:], tf.math.count_nonzero(tokens, 1, dtype=tf.int32))


def started(head: AttentionHead, encoded: Padded) -> tuple[Any, Any]:
    """Returns the head's memory and first state. A row without frames gets one of zeros."""
    frames = tf.pad(encoded.zeroed(), [[0, 0], [0, 1], [0, 0]])
    return head.start_decoder(Padded(frames, tf.maximum(encoded.lengths, 1)))


def next_logits(
    head: AttentionHead, memory: Any, state: Any, tokens: tf.Tensor
) -> tuple[tf.Tensor, Any]:
    """Returns the filtered logits of one step of a search, [rows, vocabulary], and the next state.

    `tokens` begin with the start token, and `state` has read all but the last of them.
    """
    logits, _, state = head.run_decoder(memory, state, tokens[:, -1:], None)
    return floored(head.apply_logit_filters(logits[:, 0], tokens[:, 1:])), state


def teacher_forced(
    head: AttentionHead, encoded: Padded, labels: Padded, seed: Seed | None
) -> DecoderOutput:
    """Returns the head's output for the start token and then the labels, [batch, tokens + 1]."""
    tokens = tf.pad(labels.zeroed(), [[0, 0], [1, 0]])
    return head.run_decoder(*started(head, encoded), tokens, seed)


def label_log_probs(log_probs: tf.Tensor, labels: Padded) -> Padded:
    """Picks the labels and then the end token out of [batch, tokens + 1, vocabulary]."""
    targets = tf.pad(labels.zeroed(), [[0, 0], [0, 1]])
    return Padded(tf.gather(log_probs, targets, batch_dims=2), labels.lengths + 1)
