"""`train.parallel_micro_batches`."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit._base.parallel import cores
from asrkit.core import Metric, RunParams, TrainParams
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train import _lanes
from asrkit.runner.train._gradients import Gradients
from support import own_recipes
from support.regression import X, batch, learn, regression, step_of

STEPS = [step_of(X[:1], X[1:3], X[3:]), step_of(X[:3], X[3:] * np.nan), step_of(), step_of(X[3:])]


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(_lanes, "cores", lambda: 4)


def with_random_loss():
    model = regression()
    plain = model.task.loss

    def loss(features, labels, seed):
        factor = tf.random.stateless_uniform([], seed.tensor)
        return {"loss": Metric(factor * plain(features, labels, seed)["loss"].total, 1)}

    model.task.loss = loss
    return model


@pytest.mark.parametrize("lanes", [2, 3])
def test_the_weights_have_the_same_bits_as_when_the_micro_batches_take_turns(lanes):
    def trained(count):
        p = TrainParams(learning_rate=0.1, freeze_at_first=("kernel",), freeze_steps=1)
        outcomes = list(learn(with_random_loss(), p.Set(parallel_micro_batches=count), STEPS))
        state = {name: each.numpy() for name, each in outcomes[-1][2].items()}
        return [each.is_finite for each, *_ in outcomes], state

    np.testing.assert_equal(trained(lanes), trained(1))


def runs_two_at_once(model, **keys):
    """Returns whether, in the loss of one micro-batch, that of another was under way."""
    plain, meeting = model.task.loss, threading.Barrier(2)

    def meet():
        try:
            meeting.wait(1)
        except threading.BrokenBarrierError:
            return np.float32(np.nan)
        return np.float32(1)

    def loss(*arguments):
        factor = tf.ensure_shape(tf.numpy_function(meet, [], tf.float32), [])
        return {"loss": Metric(factor * plain(*arguments)["loss"].total, 1)}

    model.task.loss = loss
    p = RunParams(train=TrainParams(parallel_micro_batches=2, **keys))
    gradients = Gradients(p, model, Replicas(Devices()))
    gradients.dry_run({"main": batch(X)})
    meeting.reset()
    return gradients.compute(step_of(X[:3], X[3:]), 1, 1).is_finite


@pytest.mark.skipif(cores() < 2, reason="TensorFlow has one thread for its ops")
def test_micro_batches_run_at_once_unless_the_loss_may_write_to_a_variable():
    assert runs_two_at_once(regression())
    assert not runs_two_at_once(regression(), weight_noise=0.1)
    counting = regression()
    counting.weights = counting.weights | {"count": tf.Variable(0.0, trainable=False)}
    assert not runs_two_at_once(counting)


def test_a_step_that_would_fit_whole_is_divided(tiny_corpus, tmp_path, monkeypatch):
    sizes, accumulate = [], Gradients.accumulate

    def counted(self, step, *rest):
        sizes.append(step.counts)
        return accumulate(self, step, *rest)

    monkeypatch.setattr(Gradients, "accumulate", counted)
    keys = "train.max_steps:2;input.micro_batch_seconds:1000;train.parallel_micro_batches:2"
    where = {"data_dir": tiny_corpus, "logdir": tmp_path}
    asrkit.train(own_recipes.Tiny, overrides=keys, job="trainer", **where)
    assert [len(each) for each in sizes] == [2, 2]
    assert all(0 <= first - second <= 1 for first, second in sizes)
