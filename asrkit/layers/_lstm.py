"""The LSTM, and the encoder of Listen, Attend and Spell (Chan et al. 2016)."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.core import Layer, MemoryEstimator, Padded, Seed, StagedLayer, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers._basic import LayerNorm, Linear, residual
from asrkit.layers._subsampling import Subsampling
from asrkit.ops._library import needs_plain_forms, under_xla
from asrkit.ops._loops import counted_scan


def lstm_step(
    gates: tf.Tensor, cell: tf.Tensor, forget_bias: float = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an LSTM's output and next cell, [..., dim] each, for one step.

    `gates` is [..., 4 * dim], before any activation: input, forget, candidate and output. The
    forget gate gets `forget_bias`, so that a new LSTM leans towards remembering.
    """
    writes, keeps, candidate, reads = _activated(gates, forget_bias)
    cell = keeps * cell + writes * candidate
    return reads * tf.tanh(cell), cell


def lstm_outputs(gates: tf.Tensor, kernel: tf.Tensor, forget_bias: float) -> tf.Tensor:
    """Runs an LSTM from a state of zeros, and returns its outputs, [time, ..., batch, dim].

    `gates` is the inputs' part of them, [time, ..., batch, 4 * dim], and `kernel`,
    [..., dim, 4 * dim], gives the part of the last output.
    """
    shape = tf.concat([tf.shape(gates)[1:-1], [kernel.shape[-2]]], 0)
    zeros = tf.zeros(shape, gates.dtype)
    zeros.set_shape([*gates.shape[1:-1], kernel.shape[-2]])

    def forward(gates: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return counted_scan(
            lambda state, now: lstm_step(now + tf.matmul(state[0], kernel), state[1], forget_bias),
            gates,
            (zeros, zeros),
        )

    @tf.custom_gradient
    def run(gates: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        outputs, cells = forward(gates, kernel)
        return outputs, lambda up: _lstm_gradients(up, gates, kernel, outputs, cells, forget_bias)

    kernel = tf.cast(tf.convert_to_tensor(kernel), gates.dtype)
    is_export = needs_plain_forms() and not under_xla()
    return forward(gates, kernel)[0] if is_export else run(gates, kernel)


def _activated(gates: tf.Tensor, forget_bias: float) -> tuple[tf.Tensor, ...]:
    """Returns the input gate, the forget gate, the candidate and the output gate."""
    writes, keeps, candidate, reads = tf.split(gates, 4, -1)
    keeps = keeps + forget_bias if forget_bias else keeps
    return tf.sigmoid(writes), tf.sigmoid(keeps), tf.tanh(candidate), tf.sigmoid(reads)


def _lstm_gradients(
    upstream: tf.Tensor,
    gates: tf.Tensor,
    kernel: tf.Tensor,
    outputs: tf.Tensor,
    cells: tf.Tensor,
    forget_bias: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the gradients of `lstm_outputs` by `gates` and `kernel`.

    Whatever does not depend on a later step is computed for all steps at once, outside the loop.
    """
    padding = [[1, 0]] + [[0, 0]] * (gates.shape.rank - 1)
    last_outputs, last_cells = (tf.pad(each, padding)[:-1] for each in (outputs, cells))
    gates += tf.einsum("t...bd,...dg->t...bg", last_outputs, kernel)
    writes, keeps, candidate, reads = _activated(gates, forget_bias)
    squashed = tf.tanh(cells)
    slopes = [  # Of the cell by the first three gates, and of the output by the fourth.
        candidate * writes * (1 - writes),
        last_cells * keeps * (1 - keeps),
        writes * (1 - candidate**2),
        squashed * reads * (1 - reads),
    ]

    def step(later: Any, now: Any) -> tuple[tf.Tensor, tf.Tensor]:
        (by_gates, by_cell), (by_output, output_by_cell, slopes, keeps) = later, now
        by_output += tf.matmul(by_gates, kernel, transpose_b=True)
        by_cell += by_output * output_by_cell
        return tf.concat([by_cell, by_cell, by_cell, by_output], -1) * slopes, by_cell * keeps

    by_gates, _ = counted_scan(
        step,
        (tf.convert_to_tensor(upstream), reads * (1 - squashed**2), tf.concat(slopes, -1), keeps),
        tuple(tf.zeros_like(tf.reduce_sum(each[:0], 0)) for each in (gates, cells)),
        reverse=True,
    )
    return by_gates, tf.einsum("t...bd,t...bg->...dg", last_outputs, by_gates)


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
        outputs = lstm_outputs(gates, self.recurrent, forget_bias=1)
        forward, backward = tf.unstack(tf.transpose(outputs, [1, 2, 0, 3]), 2)
        return self.output(tf.concat([forward, reverse(backward)], -1))
