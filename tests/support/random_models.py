"""Untrained models that still do something."""

import tensorflow as tf

from asrkit.core import named_weights


def with_random_weights(module, deviation=0.3):
    """The initial biases would hide a leak from the padding, and make every output blank."""
    for name, variable in named_weights(module).items():
        variable.assign(tf.random.normal(variable.shape, float(name.endswith("scale")), deviation))
    return module


def rows_of(x):
    return [row[:size] for row, size in zip(*(each.numpy().tolist() for each in x), strict=True)]
