"""A linear regression that stands in for a model, to test the optimizer in milliseconds."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from asrkit.core import Batch, Metric, Padded, RunParams, Step
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.monitor._stopwatch import Stopwatch
from asrkit.runner.train._base_weights import BaseWeights
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._learner import Skips, SyncLearner
from asrkit.runner.train._optimizer import Optimizer, initial_state

X = np.random.default_rng(0).normal(size=[6, 3]).astype(np.float32)


def regression():
    """Returns a model with a matrix, which decays, and a bias, which does not."""
    weights = {"kernel": tf.Variable(tf.fill([3, 2], 0.5)), "bias": tf.Variable(tf.ones([2]))}

    def loss(features, labels, seed):
        kernel, bias = (tf.cast(each, features.values.dtype) for each in weights.values())
        errors = tf.square(tf.cast(features.values[:, 0] @ kernel + bias, tf.float32) - 3)
        return {"loss": Metric(tf.reduce_sum(errors, 1), 1)}

    input = SimpleNamespace(feature_dim=3, column_types=dict)
    model = SimpleNamespace(weights=weights, task=SimpleNamespace(loss=loss), input=input)
    model.of_task = lambda name: model
    return model


def batch(rows):
    """Returns a batch with an utterance of one frame for each row of [rows, 3]."""
    ones = tf.ones([len(rows)], tf.int32)
    return Batch(Padded(tf.constant(rows[:, None]), ones), Padded(ones[:, None], ones))


def step_of(*parts, counts=None):
    """Returns a step with a micro-batch for each array of rows."""
    return Step([batch(each) for each in parts], counts or list(map(len, parts)), 0, 0)


def learn(model, p, steps, first=0):
    """Yields each step's outcome, the skips until then, and the optimizer's variables."""
    feeds = SimpleNamespace(
        costliest_batches=lambda: {"main": batch(X)},
        steps=lambda *_: (x for x in steps),
        device_features=dict,
    )
    watch = Stopwatch(range(0), None)
    learner = SyncLearner(
        RunParams(train=p), model, feeds, Replicas(Devices()), watch, BaseWeights(model.weights)
    )
    skips = Skips()
    for outcome in learner.steps(range(first, first + len(steps)), skips):
        skips.count(outcome.is_finite)
        yield outcome, skips, learner.variables


def optimizer_of(p, weights):
    """Returns the optimizer that a run on one device would build."""
    groups = WeightGroups(p, weights)
    state = {name: tf.Variable(value) for name, value in initial_state(p, groups, weights)}
    return Optimizer(p, groups, weights, state)
