"""Two steps of augmentation, one on the waveform and one on the features.

cd examples && trainer --model=own_augmentation.AugmentedDigits
"""

import tensorflow as tf

from asrkit import registry
from asrkit.core import Seed
from asrkit.hyperparams import Define
from asrkit.inputs import Augmentation, SpeechInput
from asrkit.params import demo


class Echo(Augmentation):
    """Adds a delayed and quieter copy of the audio."""

    class Params(Augmentation.Params):
        max_seconds: float = Define(0.05, "The longest delay.", at_least=0)
        max_gain: float = Define(0.5, "The loudest copy, as a share of the audio.", at_least=0)

    applies_to = "waveform"

    def augment_utterance(self, values: tf.Tensor, seed: Seed) -> tf.Tensor:
        most = round(self.p.max_seconds * self.waveform_rate)
        delay = tf.random.stateless_uniform([], seed.fold("delay").tensor, 0, most + 1, tf.int32)
        gain = tf.random.stateless_uniform([], seed.fold("gain").tensor, 0, self.p.max_gain)
        return values + gain * tf.pad(values, [[delay, 0]])[: tf.size(values)]


class FrameDropout(Augmentation):
    """Sets random frames to zero, which is the mean of the normalised features."""

    class Params(Augmentation.Params):
        rate: float = Define(0.05, "The chance that a frame is dropped.", at_least=0, at_most=1)

    applies_to = "features"

    def augment_utterance(self, values: tf.Tensor, seed: Seed) -> tf.Tensor:
        draws = tf.random.stateless_uniform([tf.shape(values)[0], 1], seed.tensor)
        return tf.where(draws < self.p.rate, 0.0, values)


@registry.RegisterSingleTaskModel
class AugmentedDigits(demo.Conformer):
    """The demo, with this file's steps before its SpecAugment."""

    def Input(self) -> SpeechInput.Params:
        return super().Input().Set(augmentations=[Echo.Params(), FrameDropout.Params()])
