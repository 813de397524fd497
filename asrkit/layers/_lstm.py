"""The LSTM, and the encoder of Listen, Attend and Spell (Chan et al. 2016)."""

from typing import Any

import tensorflow as tf

from asrkit.core import Layer, MemoryEstimator, Padded, Seed, fold, weight
from asrkit.core._padded import checked, within_bounds
from asrkit.hyperparams import Define
from asrkit.layers._basic import LayerNorm, Linear, residual
from asrkit.layers._convolution import Subsampling


def lstm_step(gates: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and the next cell. The forget gate leans towards remembering."""
    write, forget, value, read = tf.split(gates, 4, -1)
    cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(write) * tf.tanh(value)
    return tf.sigmoid(read) * tf.tanh(cell), cell


class BiLstm(Layer, MemoryEstimator):
    """Subsamples features four times, then applies LSTMs that read in both directions."""

    class Params(Layer.Params):
        dim: int = Define(1024, "The width of each direction, and of the output.", at_least=1)
        num_blocks: int = Define(4, "The depth.", at_least=0)
        subsampling_channels: int = Define(32, "The width of the convolutions.", at_least=1)
        dropout: float = Define(0.1, "On each block's output.", at_least=0, at_most=0.99)

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        self.subsampling = Subsampling(input_dim, p.subsampling_channels, p.dim, 4)
        self.blocks = [_Block(p.dim) for _ in range(p.num_blocks)]

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths)

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        x, _ = self.subsampling(within_bounds(checked(x, "features", self.input_dim)))
        for number, block in enumerate(self.blocks):
            added = residual(x.values, block(x), self.p.dropout, fold(seed, number))
            x = Padded(block.norm(added), x.lengths)
        return x

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p = self.p
        subsampling = 8 * self.input_dim * p.subsampling_channels
        return self.output_lengths(frames) * (subsampling + 40 * p.num_blocks * p.dim)


class _Block(tf.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_input = Linear(dim, 2 * 4 * dim)
        self.recurrent = weight([2, dim, 4 * dim], fan_in=dim)
        self.output = Linear(2 * dim, dim)
        self.norm = LayerNorm(dim)

    def __call__(self, x: Padded) -> tf.Tensor:
        def reverse(values: tf.Tensor) -> tf.Tensor:
            return tf.reverse_sequence(values, x.lengths, seq_axis=1, batch_axis=0)

        # Both directions share one loop, as [T, 2, B, ...]. The padding comes last in each.
        forward, backward = tf.split(self.from_input(x.values), 2, -1)
        gates = tf.transpose(tf.stack([forward, reverse(backward)]), [2, 0, 1, 3])
        kernel = tf.cast(self.recurrent, gates.dtype)
        zeros = tf.zeros([2, tf.shape(gates)[2], kernel.shape[1]], gates.dtype)
        outputs, _ = tf.scan(
            lambda state, now: lstm_step(now + tf.matmul(state[0], kernel), state[1]),
            gates,
            (zeros, zeros),
        )
        forward, backward = tf.unstack(tf.transpose(outputs, [1, 2, 0, 3]), 2)
        return self.output(tf.concat([forward, reverse(backward)], -1))
