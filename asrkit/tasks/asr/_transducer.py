"""A transducer with a stateless predictor (Ghodsi et al. 2020)."""

from typing import Any

import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded, Seed, weight
from asrkit.hyperparams import Define
from asrkit.layers import Linear, dropout
from asrkit.tasks.asr._head import BLANK, Head, output_layer, select


class TransducerHead(Head):
    """Joins each frame with a prediction from the last few tokens."""

    class Params(Head.Params):
        dim: int = Define(320, "The width of the predictor and the joint.", at_least=1)
        context: int = Define(2, "Previous tokens that the predictor sees.", at_least=1)
        dropout: float = Define(0.1, "On the token embeddings.", at_least=0, at_most=0.99)
        max_tokens_per_frame: int = Define(8, "Bounds the search.", at_least=1)

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.embedding = weight([vocab_size, p.dim], fan_in=1)
        self.from_tokens = Linear(p.context * p.dim, p.dim)
        self.from_frames = Linear(input_dim, p.dim)
        self.output = output_layer(p.dim, vocab_size)

    def _predict(self, context: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        """[..., context] token ids, oldest first, to [..., dim]."""
        embedded = tf.concat(tf.unstack(tf.gather(self.embedding, context), axis=-2), -1)
        return self.from_tokens(dropout(embedded, self.p.dropout, seed))

    def _join(self, frames: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        return self.output(tf.tanh(frames + tf.cast(predictions, frames.dtype)))

    def _cost(self, frames: Any, tokens: Any) -> Any:
        return 2 * frames * (tokens + 1) * (self.p.dim + self._vocab_size)

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        history = tf.pad(labels.zeroed(), [[0, 0], [self.p.context, 0]], constant_values=BLANK)
        nodes = tf.shape(labels.values)[1] + 1
        contexts = tf.stack([history[:, i : i + nodes] for i in range(self.p.context)], -1)
        logits = self._join(
            tf.expand_dims(self.from_frames(encoded.values), 2),
            tf.expand_dims(self._predict(contexts, seed), 1),
        )
        return ops.transducer_loss(Padded(logits, encoded.lengths), labels)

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
