"""An encoder under weighted heads."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._errors import UserError, suggest
from asrkit._scoring import error_rates
from asrkit.core import Layer, Metric, Padded, Seed, Task
from asrkit.core._seed import fold
from asrkit.hyperparams import Define
from asrkit.layers import Conformer
from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._head import Head


class AsrTask(Task):
    """Speech to text. The loss is in nats per token."""

    class Params(Task.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "From features to frames.")
        heads: dict[str, Head.Params] = Define({"ctc": CtcHead.Params()}, "Trained together.")
        decode_with: str | None = Define(None, "A head's name. None means the heaviest.")
        metric: Literal["wer", "cer"] = Define("wer", "Is shown, and picks the best checkpoint.")

    p: Params
    headline = "wer"
    vocabulary_weights = ("heads.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        names = sorted(name for name, head in p.heads.items() if head.weight > 0)
        if not names:
            raise UserError("task.heads needs at least one head with a weight above 0")
        self._decode_with = p.decode_with or max(names, key=lambda name: p.heads[name].weight)
        if self._decode_with not in names:
            raise UserError(
                f"task.decode_with is {p.decode_with}, which is not a head that is trained. "
                + suggest(self._decode_with, names)
            )
        self.encoder: Layer = p.encoder.Instantiate(input_dim)
        self.heads: dict[str, Head] = {
            name: p.heads[name].Instantiate(self.encoder.output_dim, vocab_size) for name in names
        }

    @classmethod
    def _headline(cls, p: Params) -> str:
        return p.metric

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        encoded = self.encoder(features, fold(seed, "encoder"))
        totals = {
            name: head.loss(encoded, labels, fold(seed, name)) for name, head in self.heads.items()
        }
        # An empty transcript counts as one token, so that the weight is never zero.
        tokens = tf.cast(tf.maximum(labels.lengths, 1), tf.float32)
        total = tf.add_n([self.p.heads[name].weight * totals[name] for name in totals])
        metrics = {"loss": Metric(total, tokens)}
        if len(totals) > 1:
            metrics |= {f"loss_{name}": Metric(totals[name], tokens) for name in totals}
        return metrics

    def decode(self, features: Padded) -> Padded:
        return self.heads[self._decode_with].decode(self.encoder(features))

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return error_rates(references, hypotheses)

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        needed = np.max([head.min_frames(labels) for head in self.heads.values()], axis=0)
        return self.encoder.output_lengths(frames) >= needed

    def _cost(self, frames: Any, tokens: Any) -> Any:
        encoded = self.encoder.output_lengths(frames)
        heads = sum(head._cost(encoded, tokens) for head in self.heads.values())
        return self.encoder._cost(frames) + heads
