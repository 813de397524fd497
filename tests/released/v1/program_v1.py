"""A user's program, written against the public classes of the first release. Never edit it.

Its classes have members of their own with everyday names. asrkit must leave those alone.
"""

import numpy as np
import tensorflow as tf

import asrkit
from asrkit import ops, registry, testing
from asrkit.core import Layer, Metric, Padded, Recipe, Task, TrainParams, weight
from asrkit.corpus import Corpus
from asrkit.hyperparams import Define
from asrkit.inputs import LogMel, SpecAugment, SpeechInput, Words
from asrkit.layers import LayerNorm, Linear, dropout
from asrkit.tasks.asr import AsrTask, Head


def own_method(self, *arguments, **keywords):
    raise AssertionError(f"asrkit called a method that is {type(self).__name__}'s own")


class Stacking(Layer):
    """Joins neighbouring frames, and passes them through one hidden layer."""

    class Params(Layer.Params):
        dim: int = Define(24, "The width of the output.", at_least=1)
        stack: int = Define(4, "Frames that become one.", at_least=1)

    cost = predict = fit = transcriber = initial_state = own_method

    def __init__(self, p, input_dim):
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        self.step = p.stack
        self.kernel = weight([p.stack * input_dim, p.dim], fan_in=p.stack * input_dim)
        self.norm = LayerNorm(p.dim)

    def output_lengths(self, lengths):
        return (lengths + self.step - 1) // self.step

    def __call__(self, x, seed=None):
        batch, time = tf.shape(x.values)[0], tf.shape(x.values)[1]
        frames = tf.pad(x.zeroed(), [[0, 0], [0, -time % self.step], [0, 0]])
        shape = [batch, self.output_lengths(time), self.step * self.input_dim]
        hidden = tf.reshape(frames, shape) @ tf.cast(self.kernel, frames.dtype)
        hidden = dropout(tf.nn.tanh(self.norm(hidden)), 0.1, seed and seed.fold("hidden"))
        return Padded(hidden, self.output_lengths(x.lengths))


class PlainCtc(Head):
    """CTC with a greedy search."""

    cost = predict = fit = transcriber = step = own_method

    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.output = Linear(input_dim, vocab_size)

    def loss(self, encoded, labels, seed):
        return ops.ctc_loss(Padded(self.output(encoded.values), encoded.lengths), labels)

    def decode(self, encoded):
        best = tf.argmax(self.output(encoded.values), -1, tf.int32)
        previous = tf.pad(best, [[0, 0], [1, 0]])[:, :-1]
        kept = tf.ragged.boolean_mask(best, encoded.mask() & (best != 0) & (best != previous))
        return Padded(kept.to_tensor(), tf.cast(kept.row_lengths(), tf.int32))

    def min_frames(self, labels):
        return 2 * labels.row_lengths().numpy() + 1


class FirstWord(Task):
    """Names an utterance's first word, from the mean of its encoded frames."""

    class Params(Task.Params):
        encoder: Layer.Params = Define(Stacking.Params(), "From features to frames.")

    headline = "accuracy"
    higher_is_better = True
    vocabulary_weights = ("output.",)
    cost = predict = fit = transcriber = step = own_method

    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.encoder = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, vocab_size)

    def logits(self, features, seed):
        encoded = self.encoder(features, seed)
        frames = tf.cast(tf.maximum(encoded.lengths, 1), tf.float32)
        return self.output(tf.reduce_sum(encoded.zeroed(), 1) / tf.expand_dims(frames, 1))

    def loss(self, features, labels, seed):
        logits = self.logits(features, seed)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels.values[:, 0], logits)
        return {"loss": Metric(losses, 1)}

    def decode(self, features):
        best = tf.argmax(self.logits(features, None), -1, tf.int32)
        return Padded(tf.expand_dims(best, 1), tf.ones_like(best))

    def score(self, references, hypotheses):
        pairs = zip(references, hypotheses, strict=True)
        return {"accuracy": float(np.mean([ref.split()[:1] == [hyp] for ref, hyp in pairs]))}

    def can_learn(self, frames, labels):
        return (frames > 0) & (labels.row_lengths().numpy() > 0)


class Quieter(SpecAugment):
    """SpecAugment, and then a gain."""

    class Params(SpecAugment.Params):
        gain: float = Define(0.8, "Multiplies the features.")

    cost = predict = fit = step = own_method

    def __call__(self, features, seeds):
        masked = super().__call__(features, seeds)
        return Padded(self.p.gain * masked.values, masked.lengths)


class Squashing(SpeechInput):
    """Features with a soft limit."""

    class Params(SpeechInput.Params):
        limit: float = Define(1.5, "The largest size of a feature.")

    cost = predict = fit = transcriber = step = own_method

    def transform(self, features):
        return Padded(self.p.limit * tf.tanh(features.values / self.p.limit), features.lengths)


@registry.RegisterSingleTaskModel
class OwnHead(Recipe):
    """asrkit's task, over this file's encoder and head."""

    cost = predict = fit = transcriber = step = own_method

    def Task(self):
        return AsrTask.Params(encoder=Stacking.Params(), heads={"plain": PlainCtc.Params()})

    def Input(self):
        return Squashing.Params(
            frontend=LogMel.Params(num_bins=16, frame_step_ms=20, energy_floor=1.0),
            tokenizer=Words.Params(),
            spec_augment=Quieter.Params(freq_mask_max_bins=2, time_mask_count=1),
            batch_seconds=8,
        )

    def Train(self):
        return TrainParams(data=Corpus.Params(), learning_rate=0.02, warmup_steps=10)


@registry.RegisterSingleTaskModel
class OwnTask(OwnHead):
    """This file's task."""

    def Task(self):
        return FirstWord.Params()


def check_encoder():
    testing.check_layer(Stacking.Params().Instantiate(5))


def transcribe(model, audio):
    return asrkit.load(model).transcribe(audio)
