"""A dense layer whose kernel needs no gradient."""

from typing import Any

import tensorflow as tf

from asrkit.ops import _fused
from asrkit.ops._decoder_steps import row_products
from asrkit.ops._library import is_native


def frozen_linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns x @ kernel + bias, with a backward pass of one product where the usual has two."""
    if not is_native(x):  # The plain form has an op for each product, which is pruned.
        return _fused.linear(x, kernel, bias)

    @tf.custom_gradient
    def product(x: tf.Tensor, bias: tf.Tensor) -> Any:
        shape = tf.shape(x)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.reshape(upstream, [-1, kernel.shape[1]])
            by_x = tf.reshape(row_products(rows, kernel), shape)
            by_x.set_shape(x.shape)
            return by_x, tf.reduce_sum(rows, 0)

        return _fused.linear(x, kernel, bias), gradients

    return product(tf.convert_to_tensor(x), tf.convert_to_tensor(bias))
