"""Layers and their weights."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.core._seed import Seed
from asrkit.hyperparams import Configurable


class Layer(Configurable, tf.Module):
    """Maps sequences to sequences. No result may depend on the padding or on other rows."""

    def __init__(self, p: Any, input_dim: int) -> None:
        tf.Module.__init__(self)
        self.p = p
        self.input_dim = input_dim
        self.output_dim = input_dim

    @abc.abstractmethod
    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        """[batch, time, input_dim] to [batch, time', output_dim]."""

    def output_lengths(self, lengths: Any) -> Any:
        """The lengths that `__call__` gives, for a tensor or a NumPy array of lengths."""
        return lengths


class StreamingLayer(Layer):
    """A layer that gives the same frames whether its input comes whole or in chunks."""

    @property
    @abc.abstractmethod
    def step_frames(self) -> int | None:
        """Each step but the last takes a multiple of this many frames. None cannot stream."""

    @abc.abstractmethod
    def initial_state(self, batch: tf.Tensor | int) -> Any:
        """Returns the state before the first chunk: a structure of tensors, [batch, ...] each."""

    @abc.abstractmethod
    def step(self, x: Padded, state: Any, seed: Seed | None = None) -> tuple[Padded, Any]:
        """Encodes the next chunk, [batch, time, input_dim], and returns the next state."""

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        return self.step(x, self.initial_state(tf.size(x.lengths)), seed)[0]


def step_frames_of(layer: Layer) -> int | None:
    """Returns the frames in a layer's chunk, or None if it cannot stream."""
    return layer.step_frames if isinstance(layer, StreamingLayer) else None


def weight(shape: Sequence[int], fan_in: int | None = None, fill: float = 0.0) -> tf.Variable:
    """A trainable variable: uniform within 1 / sqrt(fan_in), or without `fan_in` all `fill`."""
    if fan_in is None:
        return tf.Variable(tf.fill(shape, float(fill)))
    return tf.Variable(tf.random.uniform(shape, -(fan_in**-0.5), fan_in**-0.5))


def named_weights(module: tf.Module) -> dict[str, tf.Variable]:
    """Each variable once, under its path of attribute names. Checkpoints use these names."""
    seen: set[int] = set()

    def walk(node: Any, path: str) -> Iterator[tuple[str, tf.Variable]]:
        if id(node) in seen:
            return
        seen.add(id(node))
        children: Mapping[Any, Any] = {}
        if isinstance(node, tf.Variable):
            yield path, node
        elif isinstance(node, tf.Module):
            children = {k: v for k, v in vars(node).items() if not k.startswith("_self_")}
        elif isinstance(node, Mapping):
            children = {key: node[key] for key in sorted(node, key=str)}
        elif isinstance(node, list | tuple):
            children = dict(enumerate(node))
        for name, child in children.items():
            yield from walk(child, f"{path}.{name}" if path else str(name))

    return dict(walk(module, ""))
