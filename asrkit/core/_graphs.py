"""Tracing functions into graphs that take any batch shape."""

from typing import Any

import tensorflow as tf

from asrkit.core._weights import _find_weights

_LARGE_MODEL = 5e8  # Parameters.


def compiled(function: Any, *signature: Any) -> Any:
    """Returns a tf.function with this signature. AutoGraph is off: it doubles the time to trace."""
    return tf.function(function, input_signature=signature, autograph=False)


def of_any_size(tensors: Any) -> Any:
    """Returns the signature of a structure of tensors that fixes only ranks and last axes."""

    def spec(x: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([*[None] * (x.shape.rank - 1), x.shape[-1]], x.dtype)

    return tf.nest.map_structure(spec, tensors)


def is_better_untraced(module: tf.Module) -> bool:
    """Returns whether a model is so large that on a CPU, a graph would only delay its first result.

    Tracing takes seconds then, and Python's share of each call is too small to win them back.
    """
    size = sum(each.shape.num_elements() for each in _find_weights(module)[0].values())
    return size > _LARGE_MODEL and not tf.config.get_visible_devices("GPU")
