"""A transducer with a stateless predictor (Ghodsi et al. 2020)."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit.core import MemoryEstimator, Padded, Prediction, Seed, weight
from asrkit.hyperparams import Define
from asrkit.layers import Linear, dropout
from asrkit.ops._search import Joint, TransducerSearch, align_transducer
from asrkit.tasks.asr import _pruning
from asrkit.tasks.asr._head import BLANK, FrameHead, Head, NativeSearches, output_layer, select


class TransducerHead(FrameHead, MemoryEstimator):
    """Joins each frame with a prediction from the last few tokens."""

    class Params(Head.Params):
        dim: int = Define(320, "The width of the predictor and the joint.", at_least=1)
        context: int = Define(2, "Previous tokens that the predictor sees.", at_least=1)
        dropout: float = Define(0.1, "On the token embeddings.", at_least=0, at_most=0.99)
        max_tokens_per_frame: int = Define(8, "Bounds the search.", at_least=1, at_most=100)
        window: int | None = Define(
            None, "Prunes the loss to this many labels for each frame. None is all.", at_least=2
        )
        simple_weight: float = Define(
            0.5, "Multiplies the loss of the simple joint that places the windows.", at_least=0
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._context = p.context
        self.embedding = weight([vocab_size, p.dim], fan_in=1)
        self.from_tokens = Linear(p.context * p.dim, p.dim)
        self.from_frames = Linear(input_dim, p.dim)
        self.output = output_layer(p.dim, vocab_size)
        if p.window:
            self.simple_frames = output_layer(input_dim, vocab_size)
            self.simple_tokens = Linear(p.dim, vocab_size)

    def _predict(self, context: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        """[..., context] token ids, oldest first, to [..., dim]."""
        table = tf.convert_to_tensor(self.embedding)  # No export can gather from a variable.
        embedded = tf.concat(tf.unstack(tf.gather(table, context), axis=-2), -1)
        return self.from_tokens(dropout(embedded, self.p.dropout, seed))

    def _join(self, frames: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        return self.output(tf.tanh(frames + tf.cast(predictions, frames.dtype)))

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        if not self.p.window:
            return 2 * frames * (tokens + 1) * (self.p.dim + self._vocab_size)
        joints = (self.p.window + 1) * 3 * (self.p.dim + self._vocab_size)
        return frames * (joints + 20 * (tokens + 1) + frames)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        if not self.p.window:
            return super().min_frames(labels)
        return np.maximum(-(-labels.row_lengths().numpy() // (self.p.window - 1)), 1)

    def _frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return self.from_frames(encoded)

    def _searches(self) -> NativeSearches:
        # The predictor is linear, so each token of a context adds a row of its own.
        kernels = self.from_tokens.kernel.numpy().reshape(self.p.context, self.p.dim, self.p.dim)
        rows = self.embedding.numpy() @ kernels + self.from_tokens.bias.numpy() / self.p.context
        output = (self.output.kernel.numpy().T, self.output.bias.numpy())
        joint = Joint(rows, *output, self.p.max_tokens_per_frame)
        return NativeSearches(
            lambda fusion, size, horizon: TransducerSearch(fusion, size, horizon, joint),
            functools.partial(align_transducer, joint),
        )

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        history = tf.pad(labels.zeroed(), [[0, 0], [self.p.context, 0]], constant_values=BLANK)
        nodes = tf.shape(labels.values)[1] + 1
        contexts = tf.stack([history[:, i : i + nodes] for i in range(self.p.context)], -1)
        values, predictions = encoded.zeroed(), self._predict(contexts, seed)
        frames = tf.expand_dims(self.from_frames(values), 2)
        if not self.p.window:
            logits = self._join(frames, tf.expand_dims(predictions, 1))
            return ops.transducer_loss(Padded(logits, encoded.lengths), labels)

        simple_frames = Padded(self.simple_frames(values), encoded.lengths)
        simple, shares = _pruning.simple_loss(
            simple_frames, self.simple_tokens(predictions), labels
        )
        places = _pruning.windows(Padded(shares, encoded.lengths), labels.lengths, self.p.window)
        logits = self._join(frames, tf.gather(predictions, places, batch_dims=1))
        pruned = _pruning.pruned_loss(Padded(logits, encoded.lengths), places, labels)
        return pruned + self.p.simple_weight * simple if seed else pruned

    def decode(self, encoded: Padded) -> Padded:
        """Greedy search. Each row moves through its frames at its own pace."""
        frames = self.from_frames(encoded.values)
        batch, last_frame = tf.shape(frames)[0], tf.shape(frames)[1] - 1

        def advance(
            time: tf.Tensor, in_frame: tf.Tensor, context: tf.Tensor, emitted: tf.TensorArray
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]:
            frame = tf.gather(frames, tf.minimum(time, last_frame), batch_dims=1)
            best = tf.argmax(self._join(frame, self._predict(context)), -1, tf.int32)
            emits = (best != BLANK) & (time < encoded.lengths)
            stays = emits & (in_frame + 1 < self.p.max_tokens_per_frame)
            shifted = tf.concat([context[:, 1:], tf.expand_dims(best, 1)], 1)
            return (
                tf.where(stays, time, time + 1),
                tf.where(stays, in_frame + 1, 0),
                tf.where(tf.expand_dims(emits, 1), shifted, context),
                emitted.write(emitted.size(), tf.where(emits, best, BLANK)),
            )

        zeros = tf.zeros_like(encoded.lengths)
        # One entry from the start gives the result its shape when there are no frames.
        emitted = tf.TensorArray(tf.int32, 0, dynamic_size=True).write(0, zeros)
        *_, emitted = tf.while_loop(
            lambda time, *_: tf.reduce_any(time < encoded.lengths),
            advance,
            (zeros, zeros, tf.fill([batch, self.p.context], BLANK), emitted),
        )
        tokens = tf.transpose(emitted.stack())
        return select(tokens, tokens != BLANK)

    def _greedily(self, encoded: Padded, context: tf.Tensor) -> tuple[Prediction, tf.Tensor]:
        """Each frame has `max_tokens_per_frame` places, so nothing in the loop changes its size."""
        frames, most = self._frames(encoded.values)[0], self.p.max_tokens_per_frame
        places = tf.range(tf.shape(frames)[0] * most)

        def advance(place: tf.Tensor, context: tf.Tensor, tokens: tf.Tensor) -> tuple[Any, ...]:
            frame = tf.gather(frames, tf.reshape(place // most, [1]))
            logits = self._join(frame, self._predict(tf.expand_dims(context, 0)))
            best = tf.reshape(tf.argmax(logits, -1, tf.int32), [1])
            emits = best[0] != BLANK
            return (
                tf.where(emits, place + 1, place // most * most + most),
                tf.where(emits, tf.concat([context, best], 0)[1:], context),
                tokens + tf.cast(places == place, tf.int32) * best,
            )

        _, context, tokens = tf.while_loop(
            lambda place, *_: place < encoded.lengths[0] * most,
            advance,
            (0, context, tf.zeros_like(places)),
        )
        return Prediction(tokens, Padded(tf.expand_dims(frames, 0), encoded.lengths)), context
