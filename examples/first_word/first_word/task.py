"""A task."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Layer, Metric, Padded, Seed, Task
from asrkit.hyperparams import Define
from asrkit.layers import Linear
from first_word.layer import Dilated


class FirstWord(Task):
    """Classifies the mean of the first encoded frames."""

    class Params(Task.Params):
        encoder: Layer.Params = Define(Dilated.Params(), "From features to frames.")
        frames: int = Define(20, "How many encoded frames to listen to.", at_least=1)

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
