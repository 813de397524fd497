"""A differentiable loop over time whose number of iterations XLA can see."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.ops._library import under_xla
from asrkit.ops._loops import counted_scan

Step = Callable[[Any, Any, Any], Any]

_each_of = tf.nest.map_structure


def scan(step: Step, shared: Any, inputs: Any, initial: Any) -> Any:
    """Returns the state after each `step(shared, state, inputs[i])`, stacked, as `tf.scan` does.

    All three are nests of float tensors. `step` may read weights, but any other tensor that needs
    a gradient must be in `shared`. Under XLA, the backward pass runs each step again.
    """
    if not under_xla():
        return tf.scan(functools.partial(step, shared), inputs, initial)
    shared = _each_of(tf.convert_to_tensor, shared)  # A weight among them must not count twice.
    forward = functools.partial(step, shared)
    with tf.GradientTape() as tape:
        forward(initial, _each_of(lambda x: x[0], inputs))
    weights = list(tape.watched_variables())
    states = _each_of(tf.stop_gradient, counted_scan(forward, inputs, initial))

    @tf.custom_gradient
    def with_gradient(*_: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
        def gradient(*upstream: tf.Tensor) -> list[tf.Tensor]:
            by_states = tf.nest.pack_sequence_as(states, [*map(tf.convert_to_tensor, upstream)])
            before = _each_of(lambda x, rest: tf.concat([[x], rest[:-1]], 0), initial, states)
            return tf.nest.flatten(_backward(step, shared, weights, inputs, before, by_states))

        return [tf.identity(each) for each in tf.nest.flatten(states)], gradient

    sources = (shared, [*map(tf.convert_to_tensor, weights)]), inputs, initial
    return tf.nest.pack_sequence_as(states, with_gradient(*tf.nest.flatten(sources)))


def _backward(
    step: Step, shared: Any, weights: list[tf.Variable], inputs: Any, before: Any, upstream: Any
) -> tuple[Any, Any, Any]:
    """Returns the gradients by (`shared`, `weights`), by `inputs`, and by the first state."""
    count = tf.shape(tf.nest.flatten(inputs)[0])[0]

    def iterate(done: tf.Tensor, sums: Any, by_inputs: Any, later: Any) -> tuple[Any, ...]:
        at = count - 1 - done
        now, state, own = _each_of(lambda x: tf.gather(x, at), (inputs, before, upstream))
        with tf.GradientTape() as tape:
            tape.watch((watched := _each_of(tf.identity, shared), now, state))
            after = step(watched, state, now)
        found = tape.gradient(
            tf.nest.flatten(after),
            ((watched, weights), now, state),
            tf.nest.flatten(_each_of(tf.add, own, later)),
            unconnected_gradients="zero",
        )
        by_shared, by_now, by_state = _each_of(tf.convert_to_tensor, found)
        sums_after = _each_of(lambda x, y: x + tf.cast(y, x.dtype), sums, by_shared)
        # Not ensure_shape, which XLA turns into a dynamic dimension.
        _each_of(lambda x, old: x.set_shape(old.shape), (sums_after, by_state), (sums, later))
        written = _each_of(lambda array, x: array.write(at, x), by_inputs, by_now)
        return done + 1, sums_after, written, by_state

    start = (
        0,
        _each_of(lambda x: tf.zeros_like(x, tf.float32), (shared, weights)),
        _each_of(lambda x: tf.TensorArray(x.dtype, count, element_shape=x.shape[1:]), inputs),
        _each_of(lambda x: tf.zeros_like(x[0]), before),
    )
    _, sums, by_inputs, by_first = tf.while_loop(lambda done, *_: done < count, iterate, start)
    sums = _each_of(lambda x, like: tf.cast(x, like.dtype), sums, (shared, weights))
    return sums, _each_of(lambda array: array.stack(), by_inputs), by_first
