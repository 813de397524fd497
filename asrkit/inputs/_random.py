"""Random numbers that depend on one utterance's seed alone, by SplitMix64's mixing."""

import hashlib

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

_STRIDE = 0xD1B54A32D192ED03  # From the state of one draw to that of the next.
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def uniform(seeds: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    """Returns `count` draws from [0, 1) for each seed, [count, seeds]."""
    salts = np.arange(1, count + 1, dtype=np.uint64)[:, np.newaxis] * np.uint64(_STRIDE)
    return (_mixed(seeds.astype(np.uint64) + salts) >> np.uint64(11)) / 2.0**53


def uniform_tensor(seeds: tf.Tensor, draw: int) -> tf.Tensor:
    """Returns `uniform(seeds, draw + 1)[draw]`, computed in TensorFlow."""
    z = tf.bitcast(seeds, tf.uint64) + np.uint64((draw + 1) * _STRIDE % 2**64)
    for shift, factor in _ROUNDS:
        z = tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, shift)) * np.uint64(factor)
    return tf.cast(tf.bitwise.right_shift(z, 11), tf.float64) / 2.0**53


def folded(seeds: NDArray[np.int64], name: str) -> NDArray[np.int64]:
    """Returns independent seeds for the part called `name`. None of them is negative."""
    salt = np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little"))
    return (_mixed(seeds.astype(np.uint64) ^ salt) >> np.uint64(1)).astype(np.int64)


def _mixed(z: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for shift, factor in _ROUNDS:
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z
