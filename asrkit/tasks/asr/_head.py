"""What sits on the encoder."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded, Prediction, Seed
from asrkit.hyperparams import Configurable, Define
from asrkit.layers import Linear
from asrkit.ops._found import Result
from asrkit.ops._search import FrameSearch, Fusion

BLANK = 0


class Head(Configurable, tf.Module):
    """A loss and a search over encoded frames."""

    class Params(Configurable.Params):
        weight: float = Define(1.0, "Multiplies this head's loss.", at_least=0)

    def __init__(self, p: Any, input_dim: int, vocab_size: int) -> None:
        tf.Module.__init__(self)
        self.p, self._vocab_size = p, vocab_size

    @abc.abstractmethod
    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        """Each utterance's negative log likelihood."""

    @abc.abstractmethod
    def decode(self, encoded: Padded) -> Padded:
        """Each utterance's token ids."""

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        """The fewest encoded frames that can carry each utterance's labels."""
        return np.ones(int(labels.nrows()), np.int64)


class NativeSearches(NamedTuple):
    start: Callable[[Fusion, int, int], FrameSearch]  # Takes the beam's size and horizon too.
    align: Callable[[NDArray[np.float32], Sequence[int]], Result | None]


class FrameHead(Head):
    """Is searched a frame at a time, so it can stream."""

    _context: int  # The tokens that a greedy search must remember.

    @abc.abstractmethod
    def _greedily(self, encoded: Padded, context: tf.Tensor) -> tuple[Prediction, tf.Tensor]:
        """`decode` for an export: of one row, going on from `context`. Also gives the next one."""

    @abc.abstractmethod
    def _frames(self, encoded: tf.Tensor) -> tf.Tensor:
        """What its searches read."""

    @abc.abstractmethod
    def _searches(self) -> NativeSearches:
        """With the weights as they are now."""


def output_layer(input_dim: int, vocab_size: int) -> Linear:
    """Starts out saying blank most of the time, so that the encoder need not be bent to do so."""
    layer = Linear(input_dim, vocab_size)
    layer.bias.assign(tf.one_hot(BLANK, vocab_size) * math.log(5 * vocab_size))
    return layer


def log_softmax(logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.log_softmax(tf.cast(logits, tf.float32))


def select(tokens: tf.Tensor, keep: tf.Tensor) -> Padded:
    """Moves the tokens to keep to the front of each row."""
    kept = tf.ragged.boolean_mask(tokens, keep)
    return Padded(kept.to_tensor(), tf.cast(kept.row_lengths(), tf.int32))
