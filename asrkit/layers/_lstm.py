"""The encoder of Listen, Attend and Spell (Chan et al. 2016)."""

from typing import Any

import tensorflow as tf

from asrkit.core import Layer, MemoryEstimator, Padded, Seed, StagedLayer, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers._basic import LayerNorm, Linear, residual
from asrkit.layers._recurrence import lstm_outputs
from asrkit.layers._subsampling import Subsampling


class BiLstm(StagedLayer, MemoryEstimator):
    """An encoder that subsamples features by 4, then applies bidirectional LSTMs."""

    class Params(Layer.Params):
        dim: int = Define(1024, "The width of each direction, and of the output.", at_least=1)
        num_blocks: int = Define(4, "The number of bidirectional LSTMs.", at_least=0)
        subsampling_channels: int = Define(
            32, "Channels of the subsampling's convolutions.", at_least=1
        )
        dropout: float = Define(
            0.1, "The dropout rate on each block's output.", at_least=0, at_most=0.99
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        self.subsampling = Subsampling(input_dim, p.subsampling_channels, p.dim, 4)
        self.blocks = [_Block(p.dim) for _ in range(p.num_blocks)]

    @property
    def stage_count(self) -> int:
        return len(self.blocks)

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths)

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        x, _ = self.subsampling(x)
        for number, block in enumerate(self.blocks):
            added = residual(x.values, block(x), self.p.dropout, fold(seed, number))
            x = Padded(block.norm(added), x.lengths)
            self.report_stage(x)
        return x

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p = self.p
        subsampling = 8 * self.input_dim * p.subsampling_channels
        return self.output_lengths(frames) * (subsampling + 40 * p.num_blocks * p.dim)


class _Block(tf.Module):
    """A bidirectional LSTM on [batch, time, dim], projected back to `dim`."""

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
        outputs = lstm_outputs(gates, self.recurrent)
        forward, backward = tf.unstack(tf.transpose(outputs, [1, 2, 0, 3]), 2)
        return self.output(tf.concat([forward, reverse(backward)], -1))
