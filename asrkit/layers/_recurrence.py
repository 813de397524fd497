"""The LSTM: one step, and a whole sequence with its gradient."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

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


def lstm_outputs(gates: tf.Tensor, kernel: tf.Tensor, forget_bias: float = 1) -> tf.Tensor:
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
