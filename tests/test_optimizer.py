from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from asrkit import RunError
from asrkit.core import Metric, Padded, TrainParams
from asrkit.core._input import Batch
from asrkit.runner._optimizer import Optimizer, learning_rate

X = np.random.default_rng(0).normal(size=[6, 3]).astype(np.float32)


def regression():
    """A stand-in model with a matrix, which decays, and a bias, which does not."""
    weights = {"kernel": tf.Variable(tf.fill([3, 2], 0.5)), "bias": tf.Variable(tf.ones([2]))}

    def loss(features, labels, seed):
        errors = tf.square(features.values @ weights["kernel"] + weights["bias"] - 3)
        return {"loss": Metric(tf.reduce_sum(errors), tf.shape(errors)[0])}

    spec = Padded(tf.TensorSpec([None, 3]), tf.TensorSpec([]))
    return SimpleNamespace(
        weights=weights,
        task=SimpleNamespace(loss=loss),
        input=SimpleNamespace(_batch_spec=Batch(spec, spec)),
    )


def batch(rows):
    x = Padded(tf.constant(rows), tf.constant(0.0))
    return Batch(x, x)


@pytest.mark.parametrize("clip_norm", [None, 5.0])
def test_uneven_micro_batches_step_as_keras_adamw_does_on_the_whole(clip_norm):
    p = TrainParams(learning_rate=0.1, warmup_steps=0, decay="none", weight_decay=0.2)
    p.Set(clip_norm=clip_norm, adam_epsilon=1e-3)
    ours, theirs = regression(), regression()
    optimizer = Optimizer(p, ours)
    keras = tf.keras.optimizers.AdamW(0.1, 0.2, 0.9, 0.98, 1e-3, global_clipnorm=clip_norm)
    keras.exclude_from_weight_decay([theirs.weights["bias"]])

    for step in range(1, 13):
        metrics = optimizer.step([batch(X[:1]), batch(X[1:])], step)
        with tf.GradientTape() as tape:
            loss = theirs.task.loss(*batch(X), None)["loss"].total / 6
        variables = list(theirs.weights.values())
        keras.apply(tape.gradient(loss, variables), variables)
        assert metrics["loss"].total / metrics["loss"].weight == pytest.approx(
            float(loss), rel=1e-4
        )

    for name, variable in ours.weights.items():
        np.testing.assert_allclose(variable, theirs.weights[name], atol=1e-4)


def test_the_average_forgets_the_start_and_then_decays_as_set():
    model = regression()
    optimizer = Optimizer(TrainParams(learning_rate=0.1, average_decay=0.75), model)
    average = optimizer.variables()["average/bias"]

    optimizer.step([batch(X)], 1)
    np.testing.assert_allclose(average, model.weights["bias"])
    before = average.numpy()
    optimizer.step([batch(X)], 100)

    np.testing.assert_allclose(average, 0.75 * before + 0.25 * model.weights["bias"], rtol=1e-6)
    assert not np.allclose(average, before)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(RunError, match="not finite at step 7"):
        Optimizer(TrainParams(), regression()).step([batch(X * np.nan)], 7)


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("none", [0.02, 1, 2, 2, 2, 2]),
        ("inverse_sqrt", [0.02, 1, 2, 1, 2 / 7**0.5, 0.2]),
        ("cosine", [0.02, 1, 2, 1.01, 0.02, 0.02]),
    ],
)
def test_schedules(decay, expected):
    p = TrainParams(learning_rate=2, warmup_steps=100, cosine_steps=700, decay=decay)
    assert [learning_rate(p, step) for step in (1, 50, 100, 400, 700, 10000)] == pytest.approx(
        expected
    )
