"""A transducer with a stateless predictor (Ghodsi et al. 2020)."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import UserError
from asrkit._searching.searchers import FrameSearcher, TransducerSearcher
from asrkit.core import MemoryEstimator, Padded, Prediction, Seed, weight
from asrkit.core._vocabulary import BLANK
from asrkit.hyperparams import Define
from asrkit.layers import Linear, dropout
from asrkit.tasks.asr import _pruning
from asrkit.tasks.asr._forbidding import TokenForbidder, without_forbidden
from asrkit.tasks.asr._head import FrameHead, Head, compacted, floored, output_layer

_SATURATED = 20.0  # Its tanh is 1.
_TEST_POINTS = 16  # Random inputs on which the native joint must agree with the head's.


class TransducerHead(FrameHead, MemoryEstimator, TokenForbidder):
    """An RNN-T head that joins each frame with a prediction from the last few tokens. With a
    `window`, its loss is the pruned one of Kuang et al. (2022), without a warm-up.
    """

    class Params(Head.Params):
        dim: int = Define(320, "The width of the predictor and the joint network.", at_least=1)
        context: int = Define(2, "How many previous tokens the predictor sees.", at_least=1)
        dropout: float = Define(
            0.1, "The dropout rate on the token embeddings.", at_least=0, at_most=0.99
        )
        max_tokens_per_frame: int = Define(
            8, "The most tokens that a search emits in one frame.", at_least=1, at_most=100
        )
        window: int | None = Define(
            None,
            "Prunes the loss to this many label positions for each frame. None keeps them all.",
            at_least=2,
        )
        simple_weight: float = Define(
            0.5,
            "Multiplies the loss of the simple joint, which places the windows. It counts in the "
            "training loss only.",
            at_least=0,
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.embedding = weight([vocab_size, p.dim], fan_in=1)
        self.from_tokens = Linear(p.context * p.dim, p.dim)
        self.from_frames = Linear(input_dim, p.dim)
        self.output = output_layer(p.dim, vocab_size)
        if p.window:
            self.simple_frames = output_layer(input_dim, vocab_size)
            self.simple_tokens = Linear(p.dim, vocab_size)

    def predictor_output(self, contexts: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        """Maps the last token ids, [..., context] and oldest first, to [..., dim]."""
        table = tf.convert_to_tensor(self.embedding)  # No export can gather from a variable.
        embedded = tf.concat(tf.unstack(tf.gather(table, contexts), axis=-2), -1)
        return self.from_tokens(dropout(embedded, self.p.dropout, seed))

    def joint_logits(self, frames: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        """Maps projected frames and the predictor's output, [..., dim], to [..., vocabulary]."""
        return self.output(tf.tanh(frames + tf.cast(predictions, frames.dtype)))

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        history = tf.pad(labels.zeroed(), [[0, 0], [self.p.context, 0]], constant_values=BLANK)
        nodes = tf.shape(labels.values)[1] + 1
        contexts = tf.stack([history[:, i : i + nodes] for i in range(self.p.context)], -1)
        values, predictions = encoded.zeroed(), self.predictor_output(contexts, seed)
        frames = tf.expand_dims(self.from_frames(values), 2)
        if not self.p.window:
            logits = self.joint_logits(frames, tf.expand_dims(predictions, 1))
            return ops.transducer_loss(Padded(logits, encoded.lengths), labels)

        simple_frames = Padded(self.simple_frames(values), encoded.lengths)
        simple, posteriors = _pruning.simple_loss(
            simple_frames, self.simple_tokens(predictions), labels
        )
        places = _pruning.windows(
            Padded(posteriors, encoded.lengths), labels.lengths, self.p.window
        )
        logits = self.joint_logits(frames, tf.gather(predictions, places, batch_dims=1))
        pruned = _pruning.pruned_loss(Padded(logits, encoded.lengths), places, labels)
        return pruned + self.p.simple_weight * simple if seed else pruned

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        if not self.p.window:
            return super().min_frames(labels)
        return np.maximum(-(-labels.row_lengths().numpy() // (self.p.window - 1)), 1)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        per_node = self.p.dim + self.embedding.shape[0]
        if not self.p.window:
            return 2 * frames * (tokens + 1) * per_node
        return frames * ((self.p.window + 1) * 3 * per_node + 20 * (tokens + 1) + frames)

    def search_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return self.from_frames(encoded)

    def make_frame_searcher(self) -> FrameSearcher:
        """Measures the native search's tables by calling the predictor and the joint.

        So it follows a subclass's layers and methods, as long as they keep the native form.
        """
        context, dim, vocab_size = self.p.context, self.p.dim, self.embedding.shape[0]

        def logits_of(frames: Any, predictions: Any) -> NDArray[np.float32]:
            inputs = (tf.convert_to_tensor(each, tf.float32) for each in (frames, predictions))
            return _search_logits(self, *inputs).numpy()

        # One token among blanks, in each place. The blanks' own part is shared among the places.
        alone = np.eye(context)[:, np.newaxis] * np.arange(vocab_size)[:, np.newaxis]
        rows = self.predictor_output(tf.constant(alone, tf.int32)).numpy()
        rows = rows - rows[0, BLANK] * (context - 1) / context
        units = _SATURATED * np.eye(dim + 1, dim)  # Its last row is zeros.
        logits = logits_of(units, np.zeros_like(units))
        kernel, bias = logits[:-1] - logits[-1], logits[-1]
        most, forbidden = self.p.max_tokens_per_frame, self.forbidden_tokens.tolist()
        searcher = TransducerSearcher(rows, kernel.T, bias, most, forbidden)

        random = np.random.default_rng(0)
        frames = random.standard_normal([_TEST_POINTS, dim], np.float32)
        contexts = random.integers(vocab_size, size=[_TEST_POINTS, context], dtype=np.int32)
        native = np.tanh(frames + rows[np.arange(context), contexts].sum(1)) @ kernel + bias
        errors = native - logits_of(frames, self.predictor_output(tf.constant(contexts)))
        # A constant in all of a row's logits changes no probability.
        if not np.ptp(errors, axis=1).max() < 0.01:
            raise UserError(
                f"{type(self).__name__} has no beam search and cannot stream. The native search "
                "needs a predictor that adds up its tokens, and logits that are linear in "
                "tanh(frame + prediction). Override make_frame_searcher to bring your own."
            )
        return searcher

    def decode(self, encoded: Padded) -> Padded:
        frames = Padded(self.search_frames(encoded.values), encoded.lengths)
        blanks = tf.fill([tf.size(encoded.lengths), self.p.context], BLANK)
        tokens, _ = _greedy_search(self, frames, blanks)
        return compacted(tokens, tokens != BLANK)

    def greedy_context_size(self) -> int:
        return self.p.context

    def greedy_for_export(
        self, encoded: Padded, context: tf.Tensor
    ) -> tuple[Prediction, tf.Tensor]:
        frames = Padded(self.search_frames(encoded.values), encoded.lengths)
        tokens, contexts = _greedy_search(self, frames, tf.expand_dims(context, 0))
        return Prediction(tokens[0], frames), contexts[0]


def _search_logits(head: TransducerHead, frames: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    return floored(head.logits_for_search(head.joint_logits(frames, predictions)))


def _greedy_search(
    head: TransducerHead, frames: Padded, contexts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each step's token or blank, [batch, steps], and the last contexts, [batch, context].

    Each row moves through its frames at its own pace. Only ops that every export has are used.
    """
    batch, length = tf.shape(frames.values)[0], tf.shape(frames.values)[1]
    flat = tf.reshape(frames.values, [-1, frames.values.shape[2]])
    row_starts = tf.range(batch) * length

    def advance(
        time: tf.Tensor, in_frame: tf.Tensor, contexts: tf.Tensor, emitted: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        frame = tf.gather(flat, row_starts + tf.minimum(time, length - 1))
        logits = _search_logits(head, frame, head.predictor_output(contexts))
        logits = without_forbidden(logits, head.forbidden_tokens)
        best = tf.where(time < frames.lengths, tf.argmax(logits, -1, tf.int32), BLANK)
        stays = (best != BLANK) & (in_frame + 1 < head.p.max_tokens_per_frame)
        column = tf.expand_dims(best, 1)
        return (
            tf.where(stays, time, time + 1),
            tf.where(stays, in_frame + 1, 0),
            tf.where(column != BLANK, tf.concat([contexts, column], 1)[:, 1:], contexts),
            tf.concat([emitted, column], 1),
        )

    zeros, rows = tf.zeros_like(frames.lengths), tf.TensorShape([None])
    *_, contexts, emitted = tf.while_loop(
        lambda time, *_: tf.reduce_max(frames.lengths - time) > 0,
        advance,
        (zeros, zeros, contexts, tf.expand_dims(zeros, 1)),
        (rows, rows, tf.TensorShape([None, head.p.context]), tf.TensorShape([None, None])),
    )
    return emitted, contexts
