"""Untrained models whose outputs still depend on every weight."""

import tensorflow as tf

from asrkit.core import named_weights


def with_random_weights(module, deviation=0.3):
    """Redraws all weights. The initial biases would hide leaks, and make every output blank."""
    for name, variable in named_weights(module).items():
        variable.assign(tf.random.normal(variable.shape, float(name.endswith("scale")), deviation))
    return module


def rows_of(x):
    """Returns the rows of a Padded as lists, without their padding."""
    return [row[:size] for row, size in zip(*(each.numpy().tolist() for each in x), strict=True)]
