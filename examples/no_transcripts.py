"""A task that needs no transcripts: it fills in masked frames, to pre-train an encoder.

cd examples && trainer --model=no_transcripts.Pretrain
trainer --model=demo.Conformer --import=no_transcripts --logdir=runs/from_pretrain \\
    --model_params_override=train.init_from:runs/no_transcripts.Pretrain
"""

import tensorflow as tf

from asrkit import registry
from asrkit.core import Layer, Metric, Padded, Seed, UnlabelledTask
from asrkit.hyperparams import Define
from asrkit.inputs import SpeechInput
from asrkit.layers import Conformer, Linear
from asrkit.params import demo


class FillIn(UnlabelledTask):
    """Predicts the features at each encoded frame, from an input with gaps in it."""

    class Params(UnlabelledTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "An encoder that subsamples 4 times.")
        gap_frames: int = Define(8, "The length of a gap, which comes every 4 times that.")

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.encoder = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, input_dim)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        values, period = features.zeroed(), 4 * self.p.gap_frames
        shift = tf.random.stateless_uniform([], seed.tensor, 0, period, tf.int32) if seed else 0
        in_gap = (tf.range(tf.shape(values)[1]) + shift) % period < self.p.gap_frames
        masked = values * tf.cast(~in_gap, values.dtype)[:, tf.newaxis]
        encoded = self.encoder(Padded(masked, features.lengths), seed)
        errors = tf.cast(self.output(encoded.values) - values[:, ::4], tf.float32)
        counted = tf.cast(encoded.mask() & in_gap[::4], tf.float32)
        totals = tf.reduce_sum(tf.reduce_mean(tf.square(errors), 2) * counted, 1)
        return {"loss": Metric(totals, tf.reduce_sum(counted, 1))}


@registry.RegisterSingleTaskModel
class Pretrain(demo.Conformer):
    """The demo's encoder on the demo's audio, without its text."""

    def Task(self) -> FillIn.Params:
        return FillIn.Params(encoder=super().Task().encoder)

    def Input(self) -> SpeechInput.Params:
        return super().Input().Set(tokenizer=None, spec_augment=None)
