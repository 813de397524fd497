import itertools

import numpy as np
import pytest
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded

CLASSES = 3


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def ctc_by_enumeration(logits, labels):
    log_probs, total = log_softmax(logits), -np.inf
    for path in itertools.product(range(CLASSES), repeat=len(logits)):
        if [token for token, _ in itertools.groupby(path) if token] == list(labels):
            total = np.logaddexp(total, sum(log_probs[t, token] for t, token in enumerate(path)))
    return -total


def transducer_by_enumeration(logits, labels):
    """An alignment gives each label a frame, in order, and ends each frame with a blank."""
    log_probs, total = log_softmax(logits), -np.inf
    for times in itertools.combinations_with_replacement(range(len(logits)), len(labels)):
        emitted = sum(log_probs[t, u, labels[u]] for u, t in enumerate(times))
        blanks = sum(log_probs[t, sum(at <= t for at in times), 0] for t in range(len(logits)))
        total = np.logaddexp(total, emitted + blanks)
    return -total


LOSSES = {
    "ctc": (ops.ctc_loss, ctc_by_enumeration),
    "transducer": (ops.transducer_loss, transducer_by_enumeration),
}
LABELS = [(), (1,), (1, 2), (1, 1), (2, 1, 2), (2, 2, 2)]
CASES = list(itertools.product(range(6), LABELS))


def random_logits(kind, frames, labels, seed=0, classes=CLASSES):
    shape = [frames, classes] if kind == "ctc" else [frames, len(labels) + 1, classes]
    return np.random.default_rng(seed).normal(0, 2, shape)


def loss_and_gradient(kind, logits, frames, labels, label_lengths, upstream=1.0):
    logits = tf.constant(logits, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = LOSSES[kind][0](
            Padded(logits, frames), Padded(np.array(labels, np.int32), label_lengths)
        )
    gradient = tape.gradient(loss, logits, tf.ones_like(loss) * upstream)
    return loss.numpy(), gradient.numpy()


def alone(kind, logits, labels):
    loss, gradient = loss_and_gradient(kind, logits[None], [len(logits)], [labels], [len(labels)])
    return loss[0], gradient[0]


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize(("frames", "labels"), CASES)
def test_loss_and_gradient_agree_with_enumeration(kind, frames, labels):
    logits, brute_force = random_logits(kind, frames, labels), LOSSES[kind][1]

    loss, gradient = alone(kind, logits, labels)

    expected = brute_force(logits, labels)
    np.testing.assert_allclose(loss, expected, rtol=1e-5, atol=1e-5)
    differences = np.zeros_like(logits)
    for place in np.ndindex(logits.shape) if np.isfinite(expected) else ():
        step = np.zeros_like(logits)
        step[place] = 1e-5
        rise = brute_force(logits + step, labels) - brute_force(logits - step, labels)
        differences[place] = rise / 2e-5
    np.testing.assert_allclose(gradient, differences, atol=1e-5)


@pytest.mark.parametrize(("kind", "frames"), [("ctc", 4), ("transducer", 0)])
def test_an_impossible_alignment_has_infinite_loss_and_no_gradient(kind, frames):
    logits = random_logits(kind, 4, (2, 2, 2))[None]
    loss, gradient = loss_and_gradient(kind, logits, [frames], [(2, 2, 2)], [3])
    assert loss[0] == np.inf
    assert not gradient.any()


@pytest.mark.parametrize("kind", LOSSES)
def test_rows_ignore_each_other_and_the_padding(kind):
    rows = [random_logits(kind, *case, seed=seed) for seed, case in enumerate(CASES)]
    logits = np.full([len(CASES), *random_logits(kind, 7, [1] * 4).shape], np.nan)
    labels = np.full([len(CASES), 4], -7)
    for row, (values, (_, tokens)) in enumerate(zip(rows, CASES, strict=True)):
        logits[row][tuple(map(slice, values.shape))] = values
        labels[row, : len(tokens)] = tokens
    upstream = np.linspace(-1, 2, len(CASES))

    loss, gradient = loss_and_gradient(
        kind, logits, [t for t, _ in CASES], labels, [len(u) for _, u in CASES], upstream
    )

    for row, (values, (_, tokens)) in enumerate(zip(rows, CASES, strict=True)):
        own_loss, own_gradient = alone(kind, values, tokens)
        expected = np.zeros_like(gradient[row])
        expected[tuple(map(slice, values.shape))] = upstream[row] * own_gradient
        assert loss[row] == own_loss
        np.testing.assert_allclose(gradient[row], expected, atol=1e-6)


def test_ctc_matches_tensorflow_in_float64_on_long_confident_input():
    random = np.random.default_rng(0)
    logits = tf.constant(random.normal(0, 8, [4, 900, 300]).astype(np.float32), tf.float64)
    labels, frames, counts = (
        random.integers(1, 300, [4, 120]),
        [900, 700, 400, 250],
        [120, 99, 7, 110],
    )
    with tf.GradientTape() as tape:
        tape.watch(logits)
        sparse = tf.RaggedTensor.from_tensor(labels.astype(np.int32), counts).to_sparse()
        blank_last = tf.transpose(tf.roll(logits, -1, 2), [1, 0, 2])
        expected = tf.compat.v1.nn.ctc_loss(
            sparse.with_values(sparse.values - 1), blank_last, frames
        )

    loss, gradient = loss_and_gradient("ctc", logits.numpy(), frames, labels, counts)

    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    np.testing.assert_allclose(gradient, tape.gradient(expected, logits), atol=2e-3)


def test_transducer_matches_a_plain_recursion_on_input_large_enough_for_threads():
    labels = np.random.default_rng(0).integers(1, 500, 30)
    logits = random_logits("transducer", 150, labels, classes=500).astype(np.float32)
    log_probs = log_softmax(logits.astype(np.float64))
    reach = np.array([0.0] + [-np.inf] * 30)
    for frame in log_probs:
        for u, label in enumerate(labels):
            reach[u + 1] = np.logaddexp(reach[u + 1], reach[u] + frame[u, label])
        reach += frame[:, 0]

    loss, gradient = alone("transducer", logits, labels)

    assert loss == pytest.approx(-reach[-1], rel=1e-6)
    # Each alignment has one blank per frame, so the blank's posteriors sum to 1 in each.
    softmax, other = np.exp(log_probs), min(set(range(1, 500)) - set(labels))
    visits = gradient[..., other] / softmax[..., other]
    np.testing.assert_allclose((visits * softmax[..., 0] - gradient[..., 0]).sum(1), 1, atol=1e-3)


@pytest.mark.parametrize("kind", LOSSES)
def test_a_class_with_no_probability_is_avoided(kind):
    logits = random_logits(kind, 4, (1, 2))
    logits[1, ..., 1] = -np.inf
    loss, gradient = alone(kind, logits, (1, 2))
    assert loss == pytest.approx(LOSSES[kind][1](logits, (1, 2)), rel=1e-5)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("kind", LOSSES)
def test_nan_logits_are_not_hidden(kind):
    logits = random_logits(kind, 4, (1,))
    logits[2] = np.nan
    assert not np.isfinite(alone(kind, logits, (1,))[0])


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize(
    ("frames", "labels", "count", "message"),
    [
        (5, (1, 2), 2, r"frame_lengths\[0\] is 5"),
        (-1, (1, 2), 2, r"frame_lengths\[0\] is -1"),
        (np.int64(2**32 + 1), (1, 2), 2, r"frame_lengths\[0\] is 2147483647"),
        (4, (1, 2), 3, r"label_lengths\[0\] is 3"),
        (4, (1, 3), 2, r"labels\[0, 1\] is 3"),
        (4, (0, 1), 2, r"labels\[0, 0\] is 0.*blank"),
    ],
)
def test_wrong_lengths_and_labels_raise(kind, frames, labels, count, message):
    logits = random_logits(kind, 4, labels)[None]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        loss_and_gradient(kind, logits, np.array([frames]), [labels], [count])
