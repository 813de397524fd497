"""The token-and-duration transducer (Xu et al. 2023), with an LSTM predictor."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import UserError
from asrkit._searching.searchers import FrameSearcher, TdtSearcher
from asrkit.core import MemoryEstimator, Padded, Prediction, Seed
from asrkit.core._method_order import is_overridden
from asrkit.core._vocabulary import BLANK
from asrkit.hyperparams import Define
from asrkit.layers import Linear
from asrkit.ops._tdt_loss import has_native_loss, tdt_joint_loss
from asrkit.tasks.asr._forbidding import TokenForbidder, without_forbidden
from asrkit.tasks.asr._head import FrameHead, Head, compacted, floored, output_layer
from asrkit.tasks.asr._lstm_predictor import LstmPredictor

_Dense = tuple[NDArray[np.float32], NDArray[np.float32]]
_TEST_POINTS = 16  # Random inputs on which a measured layer must agree with the real one.


class TdtHead(FrameHead, MemoryEstimator, TokenForbidder):
    """A transducer that predicts, with each token or blank, how many frames to move on by. Its
    predictor is an LSTM. Without `durations`, it is a plain RNN-T.
    """

    class Params(Head.Params):
        dim: int = Define(320, "The width of the predictor and the joint network.", at_least=1)
        num_layers: int = Define(1, "The number of LSTMs in the predictor.", at_least=1)
        durations: tuple[int, ...] = Define(
            (0, 1, 2, 3, 4),
            "The numbers of frames that a step may move on by, in rising order and with 1 among "
            "them. With none, a blank moves on by one frame and a token stays.",
            at_least=0,
            at_most=64,
        )
        dropout: float = Define(
            0.1, "The dropout rate on each LSTM's input.", at_least=0, at_most=0.99
        )
        sigma: float = Define(
            0.0,
            "Nats that each step of an alignment costs, which favours long durations. It counts "
            "in the training loss only.",
            at_least=0,
        )
        max_tokens_per_frame: int = Define(
            10, "The most tokens that a search emits in one frame.", at_least=1, at_most=100
        )

    p: Params
    greedy_context_dtype = tf.float32
    prefers_searcher = True

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        if p.durations and (1 not in p.durations or list(p.durations) != sorted({*p.durations})):
            raise UserError(
                f"a TdtHead's durations must rise and include 1, but are {tuple(p.durations)}"
            )
        self.predictor = LstmPredictor(vocab_size, p.dim, p.num_layers, p.dropout)
        self.from_frames = Linear(input_dim, p.dim)
        self.output = output_layer(p.dim, vocab_size)
        if p.durations:
            self.duration_output = Linear(p.dim, len(p.durations))

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        durations, sigma = self.p.durations, self.p.sigma if seed else 0.0
        history = tf.pad(labels.zeroed(), [[0, 0], [1, 0]], constant_values=BLANK)
        frames = self.from_frames(encoded.zeroed())
        predictions = tf.cast(self.predictor(history, seed), frames.dtype)
        outputs = self._outputs()
        if self._has_fused_loss():
            kernel = tf.concat([each.kernel for each in outputs], 1)
            bias = tf.concat([each.bias for each in outputs], 0)
            padded = Padded(frames, encoded.lengths)
            return tdt_joint_loss(padded, predictions, kernel, bias, labels, durations, sigma)
        hidden = tf.nn.relu(tf.expand_dims(frames, 2) + tf.expand_dims(predictions, 1))
        logits = tf.concat([each(hidden) for each in outputs], 3)
        return ops.tdt_loss(Padded(logits, encoded.lengths), labels, durations, sigma)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        if not self.p.durations or 0 in self.p.durations:
            return super().min_frames(labels)
        return labels.row_lengths().numpy() + 1  # An alignment ends in a blank.

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        """Counts every node's logits, which XLA and GPUs keep. The native loss needs far less."""
        p = self.p
        per_node = p.dim + self.predictor.embedding.shape[0] + 10 * max(p.durations, default=1)
        return (tokens + 1) * (2 * frames * per_node + 24 * p.num_layers * p.dim)

    def search_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return self.from_frames(encoded)

    def make_frame_searcher(self) -> FrameSearcher:
        p, predictor = self.p, self.predictor

        def dense(layer: Callable[[tf.Tensor], tf.Tensor]) -> _Dense:
            if type(layer) is Linear:
                return layer.kernel.numpy(), layer.bias.numpy()
            return _measured(self, layer)

        def lstm(layer: Any) -> _Dense:
            kernels, biases = zip(dense(layer.from_input), dense(layer.from_state), strict=True)
            return np.concatenate(kernels), np.add(*biases)

        output: Callable[[tf.Tensor], tf.Tensor] = self.output
        if is_overridden(self, "logits_for_search", FrameHead):
            output = functools.partial(_search_logits, self)
        no_durations = np.zeros([p.dim, 0]), np.zeros(0)
        return TdtSearcher(
            embedding=tf.convert_to_tensor(predictor.embedding).numpy(),
            lstms=list(map(lstm, predictor.layers)),
            projection=dense(predictor.output),
            output=dense(output),
            duration_output=dense(self.duration_output) if p.durations else no_durations,
            durations=p.durations,
            max_tokens_per_frame=p.max_tokens_per_frame,
            forbidden=self.forbidden_tokens.tolist(),
        )

    def decode(self, encoded: Padded) -> Padded:
        frames = Padded(self.search_frames(encoded.values), encoded.lengths)
        contexts = tf.zeros([tf.size(encoded.lengths), self.greedy_context_size()])
        tokens, _ = _greedy_search(self, frames, contexts)
        return compacted(tokens, tokens != BLANK)

    def greedy_context_size(self) -> int:
        """Counts the frames left to skip, the last token, and the predictor's state before it."""
        return 2 + self.predictor.state_size

    def greedy_for_export(
        self, encoded: Padded, context: tf.Tensor
    ) -> tuple[Prediction, tf.Tensor]:
        frames = Padded(self.search_frames(encoded.values), encoded.lengths)
        contexts = tf.expand_dims(tf.cast(context, tf.float32), 0)
        tokens, contexts = _greedy_search(self, frames, contexts)
        return Prediction(tokens[0], frames), contexts[0]

    def _outputs(self) -> list[Linear]:
        return [self.output, self.duration_output] if self.p.durations else [self.output]

    def _has_fused_loss(self) -> bool:
        """Returns whether the loss's kernel can apply the output layers, which no adapter wraps."""
        return has_native_loss() and all(type(each) is Linear for each in self._outputs())


def _measured(head: TdtHead, layer: Callable[[tf.Tensor], tf.Tensor]) -> _Dense:
    """Returns the kernel and bias of a function of [rows, dim], which must be a dense layer.

    So the native search follows an adapter, or a subclass's `logits_for_search`.
    """
    units = layer(tf.eye(head.p.dim + 1, head.p.dim)).numpy()  # The last row is zeros.
    kernel, bias = units[:-1] - units[-1], units[-1]
    x = np.random.default_rng(0).standard_normal([_TEST_POINTS, head.p.dim], np.float32)
    if np.abs(x @ kernel + bias - layer(tf.constant(x)).numpy()).max() > 0.01:
        raise UserError(
            f"{type(head).__name__} has no beam search and cannot stream. The native search needs "
            "its sub-layers and its logits_for_search to be linear. Override make_frame_searcher "
            "to bring your own."
        )
    return kernel, bias


def _search_logits(head: TdtHead, hidden: tf.Tensor) -> tf.Tensor:
    return floored(head.logits_for_search(head.output(hidden)))


class Cursor(NamedTuple):
    """Where each row of a greedy search is."""

    time: tf.Tensor
    in_frame: tf.Tensor  # The tokens that it has emitted at that time.
    last: tf.Tensor  # Its last token.
    state: tf.Tensor  # The predictor's, before that token.


def greedy_step(
    head: TdtHead, frames: Padded, cursor: Cursor
) -> tuple[Cursor, tf.Tensor, list[tf.Tensor]]:
    """Returns the next cursor, each row's token or blank, and the tokens' and durations' logits."""
    p, (time, in_frame, last, state) = head.p, cursor
    batch, length, _ = tf.unstack(tf.shape(frames.values))
    prediction, next_state = head.predictor.step(last, state)
    places = tf.range(batch) * length + tf.minimum(time, length - 1)
    frame = tf.gather(tf.reshape(frames.values, [-1, p.dim]), places)
    hidden = tf.nn.relu(tf.cast(frame, prediction.dtype) + prediction)
    logits = [without_forbidden(_search_logits(head, hidden), head.forbidden_tokens)]
    is_active = time < frames.lengths
    best = tf.where(is_active, tf.argmax(logits[0], -1, tf.int32), BLANK)
    may_stay = (best != BLANK) & (in_frame + 1 < p.max_tokens_per_frame)
    duration = 1 - tf.cast(may_stay, tf.int32)
    if p.durations:
        logits.append(head.duration_output(hidden))
        choice = tf.argmax(logits[1], -1, tf.int32)
        duration = tf.maximum(duration, tf.gather(list(p.durations), choice))
    moved = Cursor(
        tf.where(is_active, time + duration, time),
        tf.where(duration > 0, 0, in_frame + 1),
        tf.where(best != BLANK, best, last),
        tf.where(tf.expand_dims(best, 1) != BLANK, next_state, state),
    )
    return moved, best, logits


def _greedy_search(
    head: TdtHead, frames: Padded, contexts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each step's token or blank, [batch, steps], and the last contexts, [batch, size].

    Each row moves through its frames at its own pace. Only ops that every export has are used.
    """

    def advance(*carried: tf.Tensor) -> tuple[tf.Tensor, ...]:
        cursor, best, _ = greedy_step(head, frames, Cursor(*carried[:-1]))
        return (*cursor, tf.concat([carried[-1], tf.expand_dims(best, 1)], 1))

    time, last = (tf.cast(contexts[:, place], tf.int32) for place in range(2))
    zeros, rows = tf.zeros_like(frames.lengths), tf.TensorShape([None])
    state_shape = tf.TensorShape([None, head.predictor.state_size])
    time, _, last, state, emitted = tf.while_loop(
        lambda time, *_: tf.reduce_max(frames.lengths - time) > 0,
        advance,
        (time, zeros, last, contexts[:, 2:], tf.expand_dims(zeros, 1)),
        (rows, rows, rows, state_shape, tf.TensorShape([None, None])),
    )
    counters = tf.cast(tf.stack([time - frames.lengths, last], 1), tf.float32)
    return emitted, tf.concat([counters, state], 1)
