"""Recipes that go wrong on purpose, for a trainer that is started in this folder."""

import os
import time

import tensorflow as tf

from asrkit import registry
from asrkit.core import Metric
from asrkit.hyperparams import Define
from asrkit.inputs import SpecAugment
from asrkit.params import librispeech
from asrkit.tasks.asr import AsrTask


class FaultyTask(AsrTask):
    """Has an infinite gradient in chosen steps, and runs out of memory on a large batch."""

    class Params(AsrTask.Params):
        bad_steps: tuple[int, int] = Define((1, 0), "The first and last with an infinite gradient.")
        most_frames: int = Define(10**9, "A larger batch asks for more memory than there is.")

    def loss(self, features, labels, seed):
        total, weight = super().loss(features, labels, seed)["loss"]
        if seed is not None:
            step, (first, last) = seed.step, self.p.bad_steps
            # The loss stays finite, and only the worker with the step's first batch is affected.
            is_bad = (step >= first) & (step <= last) & (seed._key[0] % 2**32 == 0)
            total += tf.sqrt(total - tf.stop_gradient(total) + tf.where(is_bad, 0.0, 1.0))
            is_large = tf.size(features.mask()) > self.p.most_frames
            total += (
                0 * tf.random.stateless_uniform([tf.where(is_large, 2**30, 1)] * 2, [1, 2])[0, 0]
            )
        return {"loss": Metric(total, weight)}


class Stalling(SpecAugment):
    """Hangs while the file $STALL exists."""

    def __call__(self, features, seeds):
        def wait(values):
            while os.path.exists(os.environ.get("STALL", "")):
                time.sleep(0.1)
            return values

        values = tf.numpy_function(wait, [features.values], tf.float32)
        return features._replace(values=tf.ensure_shape(values, features.values.shape))


@registry.RegisterSingleTaskModel
class Faulty(librispeech.ConformerCtc):
    def Task(self):
        return FaultyTask.Params()

    def Input(self):
        return super().Input().Set(spec_augment=Stalling.Params())
