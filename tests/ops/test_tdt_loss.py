"""The TDT loss in its three forms, against listing every alignment, and against transformers."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded
from asrkit.ops._tdt_loss import tdt_joint_loss
from support.corpora import ROOT
from support.tdt_cases import CASES, random_case

*_, DURATIONS, SIGMA = CASES["small"]


def native(durations, logits, frames, labels, counts):
    logits = tf.convert_to_tensor(logits)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = ops.tdt_loss(Padded(logits, frames), Padded(labels, counts), durations, SIGMA)
    return loss, tape.gradient(loss, logits, tf.cumsum(tf.ones_like(loss)))


@functools.cache
def under_xla(durations):
    any_size = [
        tf.TensorSpec([None] * 4),
        *(tf.TensorSpec([None] * n, tf.int32) for n in (1, 2, 1)),
    ]
    return tf.function(
        lambda *case: native(durations, *case), any_size, autograph=False, jit_compile=True
    )


def brute_force(logits, labels, durations):
    """Returns one row's loss and its gradient, from each path's list of (t, u, class)."""
    vocab_size = logits.shape[2] - len(durations)
    parts = [each for each in np.split(np.exp(logits.astype(float)), [vocab_size], 2) if each.size]
    probs = np.concatenate([each / each.sum(2, keepdims=True) for each in parts or [logits]], 2)

    def paths(t, u):
        for token in [0, *labels[u : u + 1]] if t < len(logits) else []:
            choices = [(d, [vocab_size + k]) for k, d in enumerate(durations) if token or d]
            for duration, chosen in choices if durations else [(int(not token), [])]:
                step = [(t, u, [token, *chosen])]
                if (t + duration, u, token) == (len(logits), len(labels), 0):
                    yield step
                yield from (step + rest for rest in paths(t + duration, u + bool(token)))

    total, gradient = float(not (len(logits) or len(labels))), np.zeros_like(probs)
    for path in paths(0, 0):
        weight = np.prod([probs[t, u, c].prod() * np.exp(-SIGMA) for t, u, c in path])
        total += weight
        for t, u, classes in path:
            gradient[t, u] += weight * probs[t, u]
            gradient[t, u, classes] -= weight
    return (-np.log(total), gradient / total) if total else (np.inf, gradient)


@pytest.mark.parametrize("durations", [DURATIONS, (1, 3), ()])
def test_every_small_size_with_impossible_rows_and_nan_padding(durations):
    logits, frames, labels, counts = case = random_case(
        *np.mgrid[:6, :4].reshape(2, -1), 3, durations
    )
    logits[-1, 1, :, 1] = -np.inf
    losses, gradients = [], np.zeros_like(logits)
    for row, (time, count) in enumerate(zip(frames, counts, strict=True)):
        own = np.s_[row, :time, : count + 1]
        loss, gradient = brute_force(logits[own], labels[row, :count], durations)
        losses.append(loss)
        gradients[own] = (row + 1) * gradient
        logits[row, time:], logits[row, :, count + 1 :], labels[row, count:] = np.nan, np.nan, -7

    assert 3 <= np.isinf(losses).sum() < 12
    for loss, gradient in (native(durations, *case), under_xla(durations)(*case)):
        np.testing.assert_allclose(loss, losses, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(gradient, gradients, rtol=1e-4, atol=5e-5, equal_nan=False)


def test_it_agrees_with_transformers():
    peer = json.loads((ROOT / "tests/golden/tdt_loss.json").read_text())
    loss, gradient = native(DURATIONS, *random_case(*CASES["small"][:4]))
    np.testing.assert_allclose(loss, peer["loss"], rtol=1e-5)
    np.testing.assert_allclose(
        gradient / np.mgrid[1:4].reshape(3, 1, 1, 1), peer["gradient"], atol=1e-5
    )


@pytest.mark.parametrize("durations", [DURATIONS, ()])
def test_the_fused_joint_equals_the_loss_of_its_logits_over_several_blocks(durations):
    random, classes = np.random.default_rng(0), 1100 + len(durations)
    lengths = tf.constant([40, 0, 23, 5])
    labels = Padded(random.integers(1, 1100, [4, 20], np.int32), tf.constant([20, 0, 9, 0]))
    shapes = [4, 40, 7], [4, 21, 7], [7, classes], [classes]
    inputs = [tf.constant(0.5 * random.standard_normal(each, np.float32)) for each in shapes]
    frames, predictions, kernel, bias = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        fused = tdt_joint_loss(Padded(frames, lengths), *inputs[1:], labels, durations, SIGMA)
        logits = tf.nn.relu(frames[:, :, None] + predictions[:, None]) @ kernel + bias
        expected = ops.tdt_loss(Padded(logits, lengths), labels, durations, SIGMA)

    np.testing.assert_allclose(fused, expected, rtol=1e-5)
    found = (tape.gradient(each, inputs, tf.range(1.0, 5.0)) for each in (fused, expected))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_nan_is_not_hidden_and_mistakes_are_named():
    logits, frames, labels, counts = case = random_case(*CASES["small"][:4])
    logits[0, 2, 1, 4] = np.nan
    assert np.isfinite(native(DURATIONS, *case)[0]).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="durations must rise"):
        native((1, 0), *case)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be between 1 and 2"):
        native(DURATIONS, logits, frames, labels + 2, counts)
