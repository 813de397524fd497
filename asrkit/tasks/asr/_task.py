"""An encoder under weighted heads."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError, suggest
from asrkit._scoring.rates import error_rates
from asrkit.core import (
    ExportableTask,
    FeatureExtractor,
    Layer,
    MemoryEstimator,
    Metric,
    Padded,
    Prediction,
    Seed,
    Stepper,
    TranscribingTask,
    Vocabulary,
    fold,
    memory_of,
)
from asrkit.hyperparams import Define
from asrkit.layers import Conformer
from asrkit.tasks.asr._consistency import Consistency, twice
from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._head import BLANK, FrameHead, Head
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._stepper import ConformerStepper
from asrkit.tasks.asr._transcriber import AsrTranscriber


class AsrTask(TranscribingTask, ExportableTask, MemoryEstimator):
    """Speech to text. The loss is in nats per token."""

    class Params(TranscribingTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "From features to frames.")
        heads: dict[str, Head.Params] = Define({"ctc": CtcHead.Params()}, "Trained together.")
        decode_with: str | None = Define(
            None, "A head's name. None means the heaviest.", role="search"
        )
        search: Search.Params = Define(
            Search.Params(), "How that head finds its words.", role="search"
        )
        intermediate_blocks: tuple[int, ...] = Define(
            (), "The CTC head also trains on the frames after this many blocks.", at_least=1
        )
        intermediate_weight: float = Define(
            0.3, "The share of the CTC loss that they take.", at_least=0, at_most=1
        )
        consistency: Consistency.Params | None = Define(None, "None is off.")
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
        self._ctc = next((name for name in names if isinstance(self.heads[name], CtcHead)), "")
        self._consistency = p.consistency and p.consistency.Instantiate()
        if (p.consistency or p.intermediate_blocks) and not self._ctc:
            raise UserError("task.consistency and task.intermediate_blocks need a CtcHead")
        if p.intermediate_blocks and not (
            isinstance(self.encoder, Conformer)
            and max(p.intermediate_blocks) < len(self.encoder.blocks)
        ):
            raise UserError(
                f"task.intermediate_blocks has {max(p.intermediate_blocks)}, which needs a "
                "Conformer with more blocks than that"
            )

    @classmethod
    def headline_for(cls, p: Params) -> str:
        return p.metric

    @classmethod
    def apply_search_options(
        cls, p: Params, options: Mapping[str, Any], frame_seconds: float
    ) -> None:
        for name, value in options.items():
            if name != "chunk_ms":
                p.Set(**{name if name == "decode_with" else f"search.{name}": value})
                continue
            if not isinstance(p.encoder, Conformer.Params) or not p.encoder.chunks:
                raise UserError("chunk_ms is for a model that was trained with task.encoder.chunks")
            frame_ms = 1000 * frame_seconds * p.encoder.subsampling
            size = round(value / frame_ms) if isinstance(value, int | float) and value < 1e7 else 0
            if size < 1 or abs(size * frame_ms - value) > 0.5:
                raise UserError(f"chunk_ms must be a multiple of {frame_ms:g}, but is {value!r}")
            p.encoder.chunks.size = size

    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> AsrTranscriber:
        return AsrTranscriber(self, vocabulary, extractor, longest_seconds)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        # An empty transcript counts as one token, so that the weight is never zero.
        tokens = tf.cast(tf.maximum(labels.lengths, 1), tf.float32)
        if seed and self._consistency:
            copies = self._consistency._copies(features, seed.fold("consistency"))
            both = self._losses(copies, twice(labels), seed)
            totals = {name: tf.add_n(tf.split(each, 2)) / 2 for name, each in both.items()}
        else:
            totals = self._losses(features, labels, seed)
        return {name: Metric(total, tokens) for name, total in totals.items()}

    def _losses(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, tf.Tensor]:
        """The aids to training are left out of an evaluation's loss."""
        p, stages = self.p, self._stages(features, fold(seed, "encoder"))
        weights = {name: p.heads[name].weight for name in self.heads}
        parts = {
            name: head.loss(stages[-1], labels, fold(seed, name))
            for name, head in self.heads.items()
        }
        ctc: Any = self.heads.get(self._ctc)
        if seed and p.intermediate_blocks:
            early = [ctc.loss(stages[number], labels, None) for number in p.intermediate_blocks]
            parts["ctc.intermediate"] = tf.add_n(early) / len(early)
            weights["ctc.intermediate"] = p.intermediate_weight * weights[self._ctc]
            weights[self._ctc] *= 1 - p.intermediate_weight
        if seed and self._consistency:
            log_probs = Padded(ctc._frames(stages[-1].zeroed()), stages[-1].lengths)
            parts["ctc.consistency"] = self._consistency._divergence(log_probs)
            weights["ctc.consistency"] = self._consistency.p.weight * p.heads[self._ctc].weight
        total = tf.add_n([weights[name] * parts[name] for name in parts])
        return {"loss": total} | {f"loss_{name}": parts[name] for name in parts if len(parts) > 1}

    def _stages(self, features: Padded, seed: Seed | None) -> list[Padded]:
        if self.p.intermediate_blocks and isinstance(self.encoder, Conformer):
            return self.encoder._stages(features, None, seed)[0]
        return [self.encoder(features, seed)]

    def decode(self, features: Padded) -> Padded:
        return self.heads[self._decode_with].decode(self.encoder(features))

    def predict_for_export(self, features: Padded) -> Prediction:
        head = self._exported_head()
        return head._greedily(self.encoder(features), tf.fill([head._context], BLANK))[0]

    def make_stepper(self) -> Stepper | None:
        if isinstance(self.encoder, Conformer) and self.encoder.p.chunks:
            return ConformerStepper(self.encoder, self._exported_head())
        return None

    def _exported_head(self) -> FrameHead:
        if isinstance(head := self.heads[self._decode_with], FrameHead):
            return head
        other = f"Choose --decode_with={self._ctc}, or" if self._ctc else "Choose"
        raise UserError(f"only CTC and transducer heads become a graph. {other} --format=bundle.")

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return error_rates(references, hypotheses)

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        needed = np.max([head.min_frames(labels) for head in self.heads.values()], axis=0)
        return self.encoder.output_lengths(frames) >= needed

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        encoded = self.encoder.output_lengths(frames)
        heads = sum(
            memory_of(head, encoded, tokens, 2 * head._vocab_size) for head in self.heads.values()
        )
        return (memory_of(self.encoder, frames, tokens, self.encoder.output_dim) + heads) * (
            2 if self._consistency else 1
        )
