"""Loops whose number of iterations XLA can see, so that a GPU need not ask the host after each."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def counted_scan(
    step: Callable[[Any, Any], Any], inputs: Any, initial: Any, reverse: bool = False
) -> Any:
    """Returns what `tf.scan` does: the state after each `step(state, inputs[i])`, stacked.

    `tf.scan` has a second counter, which hides the count from XLA. Without that, XLA cannot
    differentiate the loop, so the caller must bring its own gradient.
    """
    count = tf.shape(tf.nest.flatten(inputs)[0])[0]
    each_of = tf.nest.map_structure

    def iterate(number: tf.Tensor, state: Any, states: Any) -> tuple[tf.Tensor, Any, Any]:
        place = count - 1 - number if reverse else number
        state = step(state, each_of(lambda x: tf.gather(x, place), inputs))
        # Not ensure_shape, which XLA turns into a dynamic dimension.
        each_of(lambda x, first: x.set_shape(first.shape), state, initial)
        return number + 1, state, each_of(lambda array, x: array.write(place, x), states, state)

    arrays = each_of(lambda x: tf.TensorArray(x.dtype, count, element_shape=x.shape), initial)
    *_, arrays = tf.while_loop(lambda number, *_: number < count, iterate, (0, initial, arrays))
    return each_of(lambda array: array.stack(), arrays)
