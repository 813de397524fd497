"""Randomness without state."""

import hashlib

import tensorflow as tf


class Seed:
    """Names one draw of random numbers. Where a seed is None, the model is being evaluated."""

    def __init__(self, key: tf.Tensor, _path: str = "") -> None:
        """`key` is two integers. The trainer's second is the step."""
        self._key = tf.cast(key, tf.int64)
        self._path = _path

    def fold(self, name: str | int) -> "Seed":
        """Returns an independent seed for the part called `name`. It adds nothing to the graph."""
        return Seed(self._key, f"{self._path}/{name}")

    @property
    def step(self) -> tf.Tensor:
        """The number of the training step that the trainer made this seed for, from 1, as int64."""
        return self._key[1]

    @property
    def tensor(self) -> tf.Tensor:
        """The `seed` argument of a `tf.random.stateless_*` function."""
        digest = hashlib.sha256(self._path.encode()).digest()
        salt = [int.from_bytes(digest[at : at + 8], "little", signed=True) for at in (0, 8)]
        return tf.bitwise.bitwise_xor(self._key, tf.constant(salt, tf.int64))


def fold(seed: Seed | None, name: str | int) -> Seed | None:
    """Returns `seed.fold(name)`, or None in evaluation, where there is no seed."""
    return None if seed is None else seed.fold(name)
