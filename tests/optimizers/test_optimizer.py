"""The built-in optimizer, beside Keras and by hand."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.core import Metric, TrainParams
from asrkit.optimizers import Muon, WeightGroup
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._learner import Skips
from support.regression import X, batch, learn, optimizer_of, regression, step_of


@pytest.mark.parametrize("clip_norm", [None, 5.0])
def test_uneven_micro_batches_step_as_keras_adamw_does_on_the_whole(clip_norm):
    p = TrainParams(learning_rate=0.1, warmup_steps=0, decay="none", weight_decay=0.2)
    p.Set(clip_norm=clip_norm, adam_epsilon=1e-3)
    ours, theirs = regression(), regression()
    steps = [step_of(X[:1], np.concatenate([X[1:], 9 * X]), counts=[1, 5])] * 12  # With filler.
    keras = tf.keras.optimizers.AdamW(0.1, 0.2, 0.9, 0.98, 1e-3, global_clipnorm=clip_norm)
    keras.exclude_from_weight_decay([theirs.weights["bias"]])

    for (metrics, *_), _, _ in learn(ours, p, steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(theirs.task.loss(*batch(X)[:2], None)["loss"].total)
        variables = list(theirs.weights.values())
        keras.apply(tape.gradient(loss, variables), variables)
        assert metrics["loss"].total / metrics["loss"].weight == pytest.approx(
            float(loss), rel=1e-4
        )

    for name, variable in ours.weights.items():
        np.testing.assert_allclose(variable, theirs.weights[name], atol=1e-4)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (3, 3, 4, 17)])
@pytest.mark.parametrize("as_group", [False, True])
def test_muon_steps_as_keras_does_on_the_chosen_matrices_and_adam_has_the_rest(shape, as_group):
    random = np.random.default_rng(0)
    start, flat = random.normal(size=shape).astype(np.float32), (-1, shape[-1])
    shapes = {"a.kernel": shape, "a.thin": (9, 40), "a.bias": (40,), "b.kernel": shape}
    weights = {name: tf.Variable(tf.zeros(each)) for name, each in shapes.items()}
    weights["a.kernel"].assign(start)
    group = WeightGroup.Params(weights=("a.*",), update_rule=Muon.Params())
    choice = {"groups": {"a": group}} if as_group else {"muon_weights": ("a.",)}
    ours = optimizer_of(TrainParams(weight_decay=0.2, **choice), weights)
    theirs = tf.keras.Variable(start.reshape(flat))
    keras = tf.keras.optimizers.Muon(0.1, weight_decay=0.2, rms_rate=0.2)

    for step in range(1, 5):
        gradient = random.normal(size=2 * start.size + 400).astype(np.float32)
        ours.update(gradient, tf.constant([0.1, 0.1]), tf.constant(step, tf.float32))
        keras.apply([tf.constant(gradient[: start.size].reshape(flat))], [theirs])

    np.testing.assert_allclose(weights["a.kernel"].numpy().reshape(flat), theirs, atol=1e-4)
    states = {name for name in ours.variables if name.startswith(("muon", "adam_first"))}
    assert states == {"muon/a.kernel", *(f"adam_first/{name}" for name in list(shapes)[1:])}


def test_a_muon_prefix_that_matches_nothing_is_refused():
    with pytest.raises(UserError, match=r"has 'kernl', but no weight.*: bias, kernel"):
        optimizer_of(TrainParams(muon_weights=("kernl",)), regression().weights)


def test_the_average_forgets_the_start_and_then_decays_as_set():
    p = TrainParams(learning_rate=0.1, average_decay=0.75)
    ((_, _, first),) = learn(regression(), p, [step_of(X)])
    ((_, _, later),) = learn(regression(), p, [step_of(X)], first=99)

    np.testing.assert_allclose(first["average/bias"], first["weights/bias"])
    np.testing.assert_allclose(later["average/bias"], 0.75 + 0.25 * later["weights/bias"], 1e-6)
    assert not np.allclose(later["average/bias"], 1)


def test_a_step_that_is_not_finite_or_has_no_audio_changes_nothing():
    p = TrainParams(learning_rate=0.1, warmup_steps=0, decay="none", average_decay=0.9)
    good, bad = step_of(X), step_of(X, X * np.nan)

    *_, (_, _, expected) = learn(regression(), p, [good, good])
    *_, (_, skips, variables) = learn(regression(), p, [bad, good, bad, bad, good, step_of()])

    assert (skips.total, skips.in_a_row) == (3, 0)
    for name in expected:
        np.testing.assert_array_equal(variables[name], expected[name])


def test_float16_lowers_its_loss_scale_until_the_gradient_fits_and_then_matches_float32():
    p, steps = TrainParams(learning_rate=0), [step_of(30 * X)] * 12
    (exact, _, _), *_ = learn(regression(), p, steps[:1])

    results = list(learn(regression(), p.Set(precision="float16"), steps))

    (first, _, _), (last, skips, _) = results[0], results[-1]
    assert (first.is_finite, last.is_finite) == (False, True)
    assert skips.loss_scale == Skips().loss_scale / 2**skips.total
    norms = [each.metrics["gradient_norm"].total for each in (last, exact)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-2)
    low = skips.loss_scale
    for _ in range(1000):
        skips.count(True)
    assert skips.loss_scale == 2 * low


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x, bias: tf.reduce_sum(bias), "a value for each utterance"),
        (lambda x, bias: x[:, 0, 0] * bias[0], "must cast its weights"),
    ],
)
def test_a_task_that_breaks_a_rule_is_told_which(loss, message):
    model = regression()
    model.task.loss = lambda x, *_: {"loss": Metric(loss(x.values, model.weights["bias"]), 1)}
    with pytest.raises(UserError, match=message):
        list(learn(model, TrainParams(precision="bfloat16"), [step_of(X)]))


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
    groups = WeightGroups(p, regression().weights)
    rates = [groups.rates(step)["learning_rate"] for step in (1, 50, 100, 400, 700, 10000)]
    assert rates == pytest.approx(expected)
