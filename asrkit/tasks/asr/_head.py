"""The base classes of heads: the losses and searches that sit on an encoder."""

import abc
import math
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._searching.searchers import LOWEST_LOGIT, FrameSearcher
from asrkit.core import Padded, Prediction, Seed
from asrkit.core._vocabulary import BLANK
from asrkit.hyperparams import Configurable, Define
from asrkit.layers import Linear


class Head(Configurable, tf.Module):
    """A loss and a search over an encoder's frames."""

    class Params(Configurable.Params):
        weight: float = Define(1.0, "Multiplies this head's loss. 0 leaves it out.", at_least=0)

    def __init__(self, p: Any, input_dim: int, vocab_size: int) -> None:
        tf.Module.__init__(self)
        self.p = p

    @abc.abstractmethod
    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        """Returns each utterance's negative log likelihood, [batch].

        `encoded` is [batch, time, input_dim], and `labels` are token ids, [batch, tokens].
        """

    @abc.abstractmethod
    def decode(self, encoded: Padded) -> Padded:
        """Returns the token ids of a greedy search, [batch, tokens]."""

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        """Returns the fewest encoded frames that can carry each utterance's labels, [batch]."""
        return np.ones(int(labels.nrows()), np.int64)


class FrameHead(Head):
    """A head that is searched a frame at a time, so it has beams, word times and streams."""

    greedy_context_dtype = tf.int32  # Or tf.float32, for a context that holds a layer's state.
    prefers_searcher = False  # Whether its searcher gives `decode`'s text, and faster.

    @abc.abstractmethod
    def search_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        """Maps [batch, time, input_dim] to what its searcher reads, each frame on its own."""

    @abc.abstractmethod
    def make_frame_searcher(self) -> FrameSearcher:
        """Returns its searcher, for the weights as they are now."""

    @abc.abstractmethod
    def greedy_for_export(
        self, encoded: Padded, context: tf.Tensor
    ) -> tuple[Prediction, tf.Tensor]:
        """Returns `decode`'s tokens for a chunk, [1, time, input_dim], and the next context.

        `context` is `greedy_context_size()` numbers, which are zeros before the first chunk.
        """

    def greedy_context_size(self) -> int:
        """Returns how many numbers a greedy search carries from one chunk to the next."""
        return 1

    def logits_for_search(self, logits: tf.Tensor) -> tf.Tensor:
        """Returns the logits, [..., vocabulary], as every search sees them. The loss does not.

        Override it for a blank penalty or a temperature. Minus infinity forbids a token.
        """
        return logits


def output_layer(input_dim: int, vocab_size: int) -> Linear:
    """Returns a layer of logits that favours the blank, so the encoder need not learn to."""
    layer = Linear(input_dim, vocab_size)
    layer.bias.assign(tf.one_hot(BLANK, vocab_size) * math.log(5 * vocab_size))
    return layer


def log_softmax(logits: tf.Tensor) -> tf.Tensor:
    """Returns log probabilities over the last axis, in float32."""
    return tf.nn.log_softmax(tf.cast(logits, tf.float32))


def floored(logits: tf.Tensor) -> tf.Tensor:
    """Replaces minus infinity, which the native searches refuse, with a very low logit."""
    return tf.maximum(logits, LOWEST_LOGIT)


def compacted(tokens: tf.Tensor, keep: tf.Tensor) -> Padded:
    """Returns the tokens to keep at the front of each row of [batch, places], and then zeros.

    It uses only ops that every export has, and no tensor is empty, which LiteRT cannot take.
    """
    lengths = tf.reduce_sum(tf.cast(keep, tf.int32), 1)
    flat_tokens, flat_keep = tf.reshape(tokens, [-1]), tf.reshape(keep, [-1])
    kept = tf.boolean_mask(tf.concat([[BLANK], flat_tokens], 0), tf.concat([[True], flat_keep], 0))
    places = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
    starts = tf.expand_dims(tf.cumsum(lengths) - lengths + 1, 1)
    indices = tf.where(places < tf.expand_dims(lengths, 1), starts + places, 0)
    return Padded(tf.gather(kept, indices), lengths)
