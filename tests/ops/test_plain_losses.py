"""Under XLA a loss is plain TensorFlow. It must equal the C++ one, which brute force checks."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded

LOSSES = {"ctc": ops.ctc_loss, "transducer": ops.transducer_loss}


def loss_and_gradient(kind, logits, frames, labels, counts):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = LOSSES[kind](Padded(logits, frames), Padded(labels, counts))
    return loss, tape.gradient(loss, logits, tf.linspace(-1.0, 2.0, tf.size(frames)))


@functools.cache
def under_xla(kind):
    """Returns `loss_and_gradient` as the trainer has it: traced once, compiled for each size."""
    any_size = [tf.TensorSpec([None] * (3 if kind == "ctc" else 4))]
    any_size += [tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2, 1)]
    return tf.function(
        lambda *inputs: loss_and_gradient(kind, *inputs),
        any_size,
        autograph=False,
        jit_compile=True,
    )


def both_forms(kind, logits, frames, labels, counts):
    """Returns (loss, gradient) from the plain form, and from the C++ kernels."""
    arguments = [tf.constant(logits, tf.float32)]
    arguments += [tf.constant(each, tf.int32) for each in (frames, labels, counts)]
    return under_xla(kind)(*arguments), loss_and_gradient(kind, *arguments)


def random_case(kind, frames, counts, classes, spread):
    random = np.random.default_rng(0)
    nodes = [] if kind == "ctc" else [max(counts) + 1]
    logits = random.normal(0, spread, [len(frames), max(frames), *nodes, classes])
    labels = random.integers(1, classes, [len(frames), max(counts)])
    for row, (time, count) in enumerate(zip(frames, counts, strict=True)):
        logits[row, time:], labels[row, count:] = np.nan, -7
        if nodes:
            logits[row, :, count + 1 :] = np.nan
    return logits, frames, labels, counts


@pytest.mark.parametrize("kind", LOSSES)
def test_every_small_size_with_repeats_impossible_rows_and_nan_padding(kind):
    frames, counts = np.mgrid[:8, :5].reshape(2, -1)
    case = random_case(kind, frames, counts, classes=3, spread=2)
    case[0][-1, 1, ..., 1] = -np.inf

    plain, native = both_forms(kind, *case)

    assert 0 < np.isinf(native[0]).sum() < len(frames)
    np.testing.assert_allclose(plain[0], native[0], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(plain[1], native[1], atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("kind", LOSSES)
def test_long_confident_input_stays_precise_in_float32(kind):
    plain, native = both_forms(kind, *random_case(kind, [600, 311], [90, 120], 40, spread=8))
    np.testing.assert_allclose(plain[0], native[0], rtol=1e-5)
    np.testing.assert_allclose(plain[1], native[1], atol=2e-3, equal_nan=False)


@pytest.mark.parametrize("kind", LOSSES)
def test_a_batch_with_no_labels_and_nan_that_is_not_hidden(kind):
    case = random_case(kind, [4, 3], [0, 0], classes=3, spread=2)
    case[0][1, 2] = np.nan
    plain, native = both_forms(kind, *case)
    np.testing.assert_allclose(plain[0][0], native[0][0], rtol=1e-5)
    assert not np.isfinite(plain[0][1])
