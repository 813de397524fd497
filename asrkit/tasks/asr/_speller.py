"""The decoder of Listen, Attend and Spell, with location-aware attention (Chorowski 2015)."""

from typing import Any

import tensorflow as tf

from asrkit.core import MemoryEstimator, Padded, Seed, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers import Linear, dropout, lstm_step, scan
from asrkit.tasks.asr._attention import AttentionHead, DecoderOutput


class LstmHead(AttentionHead, MemoryEstimator):
    """The attention decoder of Listen, Attend and Spell: LSTMs with location-aware attention."""

    class Params(AttentionHead.Params):
        num_layers: int = Define(2, "How many LSTMs are stacked.", at_least=1)
        attention_dim: int = Define(128, "The width of the additive attention.", at_least=1)
        location_frames: int = Define(
            31,
            "A frame's attention score sees the previous step's weights on this many frames, "
            "ending with its own.",
            at_least=1,
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.embedding = weight([vocab_size, p.dim], fan_in=1)
        below = [p.dim + input_dim, *[p.dim] * (p.num_layers - 1)]
        self.gates = [Linear(each + p.dim, 4 * p.dim) for each in below]
        self.key, self.query = Linear(input_dim, p.attention_dim), Linear(p.dim, p.attention_dim)
        self.location = weight([p.location_frames, 1, p.attention_dim], fan_in=1)
        self.score = weight([p.attention_dim, 1], fan_in=p.attention_dim)
        self.output = Linear(p.dim + input_dim, vocab_size)

    def start_decoder(self, encoded: Padded) -> tuple[Any, Any]:
        frames = encoded.values
        batch, time, _ = tf.unstack(tf.shape(frames))
        bias = tf.where(encoded.mask(), 0.0, -1e9)
        zeros = tf.zeros([batch, self.p.dim], frames.dtype)
        attention = tf.one_hot(tf.zeros([batch], tf.int32), time, dtype=frames.dtype)
        state = ([(zeros, zeros)] * len(self.gates), tf.zeros_like(frames[:, 0]), attention)
        return (frames, self.key(frames), bias), state

    def run_decoder(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        frames, keys, bias = memory
        location, score = (tf.cast(each, frames.dtype) for each in (self.location, self.score))

        def step(shared: Any, state: Any, embedded: tf.Tensor) -> Any:
            (frames, keys, location, score), (lstms, context, attention) = shared, state
            x, after = tf.concat([embedded, context], 1), []
            for gates, (output, cell) in zip(self.gates, lstms, strict=True):
                after.append(lstm_step(gates(tf.concat([x, output], 1)), cell))
                x = after[-1][0]
            before = tf.pad(attention, [[0, 0], [self.p.location_frames - 1, 0]])
            near = tf.nn.conv1d(tf.expand_dims(before, 2), location, 1, "VALID")
            hidden = tf.tanh(keys + near + tf.expand_dims(self.query(x), 1))
            scores = tf.cast(tf.squeeze(tf.matmul(hidden, score), 2), tf.float32)
            attention = tf.cast(tf.nn.softmax(scores + bias), frames.dtype)
            context = tf.squeeze(tf.matmul(tf.expand_dims(attention, 1), frames), 1)
            # Not ensure_shape, which XLA turns into a dynamic dimension here.
            tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), after, lstms)
            context.set_shape(state[1].shape)
            return after, context, attention

        embedded = tf.cast(tf.gather(self.embedding, tf.transpose(tokens)), frames.dtype)
        embedded = dropout(embedded, self.p.dropout, fold(seed, "input"))
        states = scan(step, (frames, keys, location, score), embedded, state)
        lstms, contexts, attention = states
        x = dropout(tf.concat([lstms[-1][0], contexts], 2), self.p.dropout, fold(seed, "output"))
        return DecoderOutput(
            tf.transpose(self.output(x), [1, 0, 2]),
            tf.transpose(attention, [1, 0, 2]),
            tf.nest.map_structure(lambda each: each[-1], states),
        )

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p = self.p
        per_token = (
            3 * frames * p.attention_dim + 20 * p.num_layers * p.dim + 3 * self.embedding.shape[0]
        )
        return (tokens + 1) * per_token
