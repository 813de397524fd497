"""Tracing functions into graphs that take any batch shape."""

from typing import Any

import tensorflow as tf


def compiled(function: Any, *signature: Any) -> Any:
    """Returns a tf.function with this signature. AutoGraph is off: it doubles the time to trace."""
    return tf.function(function, input_signature=signature, autograph=False)


def of_any_size(tensors: Any) -> Any:
    """Returns the signature of a structure of tensors that fixes only ranks and last axes."""

    def spec(x: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([*[None] * (x.shape.rank - 1), x.shape[-1]], x.dtype)

    return tf.nest.map_structure(spec, tensors)
