"""The loss of the token-and-duration transducer (Xu et al. 2023)."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops import _plain_tdt_loss
from asrkit.ops._library import kernels, threads, under_xla
from asrkit.ops._tensor_ops import _floats, _integers


def tdt_loss(
    logits: Padded, labels: Padded, durations: Sequence[int], sigma: float = 0.0
) -> tf.Tensor:
    """Returns the negative log likelihoods, [batch], from [batch, time, labels + 1, classes].

    The classes are the blank, the other tokens, and then one for each of the `durations`. Each step
    of an alignment costs `sigma` nats more. The lack of an alignment is as in `ctc_loss`.
    """
    labels = _integers(labels, "labels")
    width = labels.values.shape[1]
    logits = _floats(logits, "logits", "labels + 1" if width is None else width + 1, "classes")
    if any(a >= b for a, b in itertools.pairwise([-1, *durations])):
        raise ValueError(f"durations must rise, from 0 or more, but are {list(durations)}")
    if not has_native_loss():
        return _plain_tdt_loss.tdt_loss(logits, labels, list(durations), sigma)
    ops = kernels().asrkit_tdt_loss, kernels().asrkit_tdt_loss_gradient
    return _loss(*ops, [logits.values], (logits.lengths, *labels), durations, sigma)


def tdt_joint_loss(
    frames: Padded,
    predictions: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor,
    labels: Padded,
    durations: Sequence[int],
    sigma: float,
) -> tf.Tensor:
    """Returns `tdt_loss` of relu(frame + prediction) @ kernel + bias, without keeping the logits.

    `frames` is [batch, time, dim], and `predictions` is [batch, labels + 1, dim]. It needs
    `has_native_loss()`.
    """
    inputs = [tf.cast(each, tf.float32) for each in (frames.values, predictions, kernel, bias)]
    ops = kernels().asrkit_tdt_joint_loss, kernels().asrkit_tdt_joint_loss_gradient
    return _loss(*ops, inputs, (frames.lengths, *_integers(labels, "labels")), durations, sigma)


def has_native_loss() -> bool:
    """Returns whether the C++ kernels serve. Beside a GPU, they would copy every logit."""
    return not (under_xla() or tf.config.get_visible_devices("GPU"))


def _loss(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    inputs: Sequence[tf.Tensor],
    lattice: Sequence[tf.Tensor],
    durations: Sequence[int],
    sigma: float,
) -> tf.Tensor:
    """Returns the loss from a `forward` op, with the op `backward` as its gradient by `inputs`."""
    rest = (*lattice, tf.constant(list(durations), tf.int32))

    @tf.custom_gradient
    def loss(*values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        losses, records = forward(*values, *rest, sigma=sigma, threads=threads())
        return losses, lambda up: backward(*values, *rest, up, records, threads=threads())

    return loss(*inputs)
