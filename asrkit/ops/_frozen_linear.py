"""A dense layer whose kernel needs no gradient."""

from typing import Any

import tensorflow as tf

from asrkit.ops import _fused
from asrkit.ops._decoder_steps import row_products
from asrkit.ops._library import is_native, kernels, threads


def frozen_linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, rounds: bool) -> tf.Tensor:
    """Returns x @ kernel + bias, with a backward pass of one product where the usual has two.

    With `rounds`, both products are of 16-bit integers wherever that is faster.
    """
    if not is_native(x):  # The plain form has an op for each product, which is pruned.
        return _fused.linear(x, kernel, bias)

    @tf.custom_gradient
    def product(x: tf.Tensor, bias: tf.Tensor) -> Any:
        shape, (inputs, outputs) = tf.shape(x), kernel.shape

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.reshape(upstream, [-1, outputs])
            if rounds:
                by_x = kernels().asrkit_rounded_linear_gradient(rows, kernel, threads=threads())
            else:
                by_x = row_products(rows, kernel)
            by_x = tf.reshape(by_x, shape)
            by_x.set_shape(x.shape)
            return by_x, tf.reduce_sum(rows, 0)

        if not rounds:
            return _fused.linear(x, kernel, bias), gradients
        rows = tf.reshape(x, [-1, inputs])
        y = kernels().asrkit_rounded_linear(rows, kernel, bias, threads=threads())
        y = tf.reshape(y, tf.concat([shape[:-1], [outputs]], 0))
        y.set_shape([*x.shape[:-1], outputs])
        return y, gradients

    return product(tf.convert_to_tensor(x), tf.convert_to_tensor(bias))
