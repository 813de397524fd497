"""A user's module of tiny recipes, for the tests that train in this process."""

import sys

import keras
import tensorflow as tf

from asrkit import registry
from asrkit.core import (
    Layer,
    Metric,
    MultiTaskRecipe,
    OtherTask,
    Padded,
    Recipe,
    SharedEncoder,
    StreamingLayer,
    TrainParams,
    UnlabelledTask,
)
from asrkit.corpus import Corpus
from asrkit.hyperparams import Define, Params
from asrkit.inputs import Labels, LogMel, SpeechInput, Words
from asrkit.layers import Linear
from asrkit.tasks.asr import AsrTask, CtcHead
from asrkit.tasks.classify import ClassifierTask


class Projection(Layer):
    """One matrix, which is the quickest encoder to trace."""

    class Params(Layer.Params):
        fault: str = Define("", "How it goes wrong.")

    def __init__(self, p, input_dim):
        super().__init__(p, input_dim)
        self.output_dim = 8
        self.linear = Linear(input_dim, 8)
        if p.fault == "keras":
            self.dense = keras.layers.Dense(8)
        if p.fault == "closure":
            hidden = tf.Variable(1.0)
            self.scale = lambda x: hidden * x

    def __call__(self, x, seed=None):
        y = self.linear(x.zeroed())
        if self.p.fault == "says_when_traced" and seed:
            print("traced for training", file=sys.stderr)
        if self.p.fault == "typo":
            y = self.liner(y)
        if self.p.fault == "zeros":
            y = tf.debugging.check_numerics(y / tf.norm(x.values), "not normalisable")
        if self.p.fault == "keras":
            y = self.dense(y)
        if self.p.fault == "closure":
            y = self.scale(y)
        return Padded(y * getattr(self.p, "gain", 1.0), x.lengths)


class StreamingProjection(StreamingLayer):
    """The same, a frame at a time."""

    class Params(StreamingLayer.Params):
        pass

    step_frames = 1

    def __init__(self, p, input_dim):
        super().__init__(p, input_dim)
        self.output_dim = 8
        self.linear = Linear(input_dim, 8)

    def initial_state(self, batch):
        return tf.zeros([batch])

    def step(self, x, state, seed=None):
        return Padded(self.linear(x.zeroed()), x.lengths), state


class Energy(UnlabelledTask):
    """Learns to make the encoder's output small."""

    class Params(UnlabelledTask.Params):
        encoder: Layer.Params = Define(Projection.Params(), "")

    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.backbone = p.encoder.Instantiate(input_dim)

    def loss(self, features, labels, seed):
        squares = tf.reduce_sum(tf.square(self.backbone(features, seed).zeroed()), [1, 2])
        step = tf.cast(seed.step if seed else 0, tf.float32) + 0 * squares
        return {"loss": Metric(squares, features.lengths), "step_seen": Metric(step, 1)}


@registry.RegisterSingleTaskModel
class Tiny(Recipe):
    def Task(self):
        return AsrTask.Params(encoder=Projection.Params())

    def Input(self):
        frontend = LogMel.Params(num_bins=8)
        return SpeechInput.Params(frontend=frontend, tokenizer=Words.Params(), batch_seconds=4)

    def Train(self):
        return TrainParams(
            data=Corpus.Params(),
            max_steps=4,
            learning_rate=0.01,
            warmup_steps=1,
            summary_interval_steps=1,
        )


@registry.RegisterSingleTaskModel
class WithOwnKeys(Tiny):
    def Task(self):
        p = super().Task()
        p.encoder.Define("gain", 2.0, "")
        p.Define("options", Params().Define("name", "CtcHead", ""), "")
        p.Define("spare_heads", {"a": CtcHead.Params(weight=0.5)}, "")
        return p

    def Train(self):
        return super().Train().Define("note", None, "")


@registry.RegisterSingleTaskModel
class Unlabelled(Tiny):
    def Task(self):
        return Energy.Params()

    def Input(self):
        return super().Input().Set(tokenizer=None)


@registry.RegisterMultiTaskModel
class ThreeTasks(Tiny, MultiTaskRecipe):
    def OtherTasks(self):
        return {
            "sentence": OtherTask.Params(
                task=ClassifierTask.Params(encoder=SharedEncoder.Params()),
                input=self.Input().Set(tokenizer=Labels.Params()),
                data=Corpus.Params(),
                test=Corpus.Params(split="train"),
                weight=0.5,
            ),
            "energy": OtherTask.Params(
                task=Energy.Params(encoder=SharedEncoder.Params()),
                input=self.Input().Set(tokenizer=None),
                data=Corpus.Params(),
                weight=0.5,
            ),
        }
