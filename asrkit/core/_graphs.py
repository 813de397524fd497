"""How asrkit's functions become graphs."""

from typing import Any

import tensorflow as tf


def compiled(function: Any, *signature: Any) -> Any:
    """One graph for all batch shapes. AutoGraph is off: it doubles the time to trace."""
    return tf.function(function, input_signature=signature, autograph=False)


def of_any_size(tensors: Any) -> Any:
    """The signature of a structure of tensors whose ranks and last axes alone are fixed."""

    def spec(x: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([*[None] * (x.shape.rank - 1), x.shape[-1]], x.dtype)

    return tf.nest.map_structure(spec, tensors)
