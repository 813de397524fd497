"""A task from outside asrkit, which names the first word of an utterance.

From this folder: trainer --model=first_word.Digits
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import registry
from asrkit.core import Layer, Metric, Padded, Recipe, Seed, Task, TrainParams
from asrkit.corpus import SyntheticDigits
from asrkit.hyperparams import Define
from asrkit.inputs import LogMel, SpeechInput, Words
from asrkit.layers import Conformer, Linear


class FirstWord(Task):
    """Classifies the mean of the first encoded frames."""

    class Params(Task.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "From features to frames.")
        frames: int = Define(12, "How many encoded frames to listen to.", at_least=1)

    headline = "accuracy"
    higher_is_better = True
    vocabulary_weights = ("output.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.encoder = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, vocab_size)

    def _logits(self, features: Padded, seed: Seed | None) -> tf.Tensor:
        start = self.encoder(features, seed).zeroed()[:, : self.p.frames]
        return self.output(tf.reduce_sum(start, 1) / self.p.frames)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        logits = tf.cast(self._logits(features, seed), tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels.values[:, 0], logits)
        return {"loss": Metric(losses, 1)}

    def decode(self, features: Padded) -> Padded:
        best = tf.argmax(self._logits(features, None), -1, tf.int32)
        return Padded(tf.expand_dims(best, 1), tf.ones_like(best))

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        pairs = zip(references, hypotheses, strict=True)
        right = sum(reference.split()[:1] == [word] for reference, word in pairs)
        return {"accuracy": right / len(references)}

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        return (frames > 0) & (labels.row_lengths().numpy() > 0)


@registry.RegisterSingleTaskModel
class Digits(Recipe):
    """The first digit of the demo's synthetic strings."""

    def Task(self) -> FirstWord.Params:
        encoder = Conformer.Params(dim=32, num_blocks=1, kernel_size=9, subsampling_channels=8)
        return FirstWord.Params(encoder=encoder)

    def Input(self) -> SpeechInput.Params:
        return SpeechInput.Params(
            frontend=LogMel.Params(num_bins=24),
            tokenizer=Words.Params(),
            spec_augment=None,
            batch_seconds=30,
        )

    def Train(self) -> TrainParams:
        return TrainParams(data=SyntheticDigits.Params(), max_steps=500, learning_rate=5e-3)

    def Dev(self) -> SyntheticDigits.Params:
        return SyntheticDigits.Params(split="dev")
