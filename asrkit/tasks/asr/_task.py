"""The speech recognition task: an encoder under weighted heads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError, suggest
from asrkit._scoring.rates import error_rate, error_rates
from asrkit._searching.search import Search
from asrkit._searching.transcriber import AsrTranscriber
from asrkit.core import (
    ExportableTask,
    FeatureExtractor,
    LabelLearner,
    Layer,
    MemoryEstimator,
    Metric,
    Padded,
    Prediction,
    Seed,
    Stepper,
    Transcriber,
    TranscribingTask,
    Vocabulary,
    fold,
    memory_of,
    stages_of,
)
from asrkit.core._layer import output_of, require_stages, set_chunk_ms, step_frames_of
from asrkit.core._method_order import is_overridden, is_overridden_without
from asrkit.core._task import warn_of_no_stream
from asrkit.hyperparams import Define
from asrkit.layers import Conformer
from asrkit.tasks._capture import offer
from asrkit.tasks._row_weights import WEIGHT_COLUMN_DOC, weighted
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._consistency import Consistency, twice
from asrkit.tasks.asr._ctc import CtcHead, CtcScorer
from asrkit.tasks.asr._head import FrameHead, Head, log_softmax
from asrkit.tasks.asr._network import AsrParts, TracedNetwork
from asrkit.tasks.asr._overrides import override_of_head, override_of_task
from asrkit.tasks.asr._stepper import EncoderStepper


class AsrTask(TranscribingTask, ExportableTask, MemoryEstimator, LabelLearner):
    """Speech recognition: an encoder under one or more heads. The loss is in nats per token."""

    class Params(TranscribingTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "The layer that encodes the features.")
        heads: dict[str, Head.Params] = Define(
            {"ctc": CtcHead.Params()}, "The heads by name. Their losses are weighted and added."
        )
        decode_with: str | None = Define(
            None,
            "The name of the head that decodes. None is the one with the largest weight.",
            role="search",
        )
        search: Search.Params = Define(
            Search.Params(), "The settings of that head's search.", role="search"
        )
        intermediate_blocks: tuple[int, ...] = Define(
            (),
            "Intermediate CTC: in training, the CTC head also has a loss on the encoder's frames "
            "after each of these numbers of blocks.",
            at_least=1,
        )
        intermediate_weight: float = Define(
            0.3, "The share of the CTC head's weight that goes to them.", at_least=0, at_most=1
        )
        consistency: Consistency.Params | None = Define(
            None, "Consistency-regularised CTC. None trains without it."
        )
        metric: Literal["wer", "cer", "mer"] = Define(
            "wer",
            "The error rate that is shown and picks the best checkpoint, unless a subclass has "
            "another `headline`.",
        )
        weight_column: str | None = Define(None, WEIGHT_COLUMN_DOC)

    p: Params
    headline = "wer"
    vocabulary_weights = ("heads.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._vocab_size = vocab_size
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
        self._ctc = next((name for name in names if isinstance(self.heads[name], CtcScorer)), "")
        self._consistency = p.consistency and p.consistency.Instantiate()
        if (p.consistency or p.intermediate_blocks) and not self._ctc:
            raise UserError(
                "task.consistency and task.intermediate_blocks need a CtcHead, or another head "
                "that is a CtcScorer"
            )
        require_stages(self.encoder, p.intermediate_blocks)

    @classmethod
    def headline_for(cls, p: Params) -> str:
        return p.metric if cls.headline == AsrTask.headline else cls.headline

    @classmethod
    def apply_search_options(
        cls, p: Params, options: Mapping[str, Any], frame_seconds: float
    ) -> None:
        for name, value in options.items():
            if name == "chunk_ms":
                set_chunk_ms(p.encoder, value, frame_seconds)
            else:
                p.Set(**{name if name == "decode_with" else f"search.{name}": value})

    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> Transcriber:
        head = self.heads[self._decode_with]
        override = override_of_head(head)
        if is_overridden(self, "decode", AsrTask):
            override = override_of_task(self, head)
        ctc: Any = head if isinstance(head, CtcScorer) else self.heads.get(self._ctc)
        parts = AsrParts(self.encoder, head, ctc, self.decode, override)
        network = TracedNetwork(parts, vocabulary, extractor.feature_dim)
        return AsrTranscriber(network, self.p.search, vocabulary, extractor, longest_seconds)

    def learn_from_labels(self, labels: Iterable[tf.RaggedTensor]) -> None:
        learners = [head for head in self.heads.values() if isinstance(head, LabelLearner)]
        parts = list(labels) if learners else []
        for head in learners:
            head.learn_from_labels(parts)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        # An empty transcript counts as one token, so that the weight is never zero.
        tokens = tf.cast(tf.maximum(labels.lengths, 1), tf.float32)
        if seed and self._consistency:
            copies = self._consistency.masked_copies(features, seed.fold("consistency"))
            both = self._losses(copies, twice(labels), seed)
            totals = {name: tf.add_n(tf.split(each, 2)) / 2 for name, each in both.items()}
        else:
            totals = self._losses(features, labels, seed)
        metrics = {name: Metric(total, tokens) for name, total in totals.items()}
        return weighted(metrics, labels, self.p.weight_column)

    def _losses(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, tf.Tensor]:
        """Returns the total loss and its parts, [batch] each. Evaluation has only the heads'."""
        p, encoder_seed = self.p, fold(seed, "encoder")
        if seed and p.intermediate_blocks:
            stages = stages_of(self.encoder, features, encoder_seed)
        else:
            stages = [output_of(self.encoder, features, encoder_seed)]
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
            log_probs = Padded(log_softmax(ctc.ctc_logits(stages[-1].zeroed())), stages[-1].lengths)
            parts["ctc.consistency"] = self._consistency.divergence_of_copies(log_probs)
            weights["ctc.consistency"] = self._consistency.p.weight * p.heads[self._ctc].weight
        total = tf.add_n([weights[name] * parts[name] for name in parts])
        return {"loss": total} | {f"loss_{name}": parts[name] for name in parts if len(parts) > 1}

    def decode(self, features: Padded) -> Padded:
        offer(encoded := self.encoder(features))
        return self.heads[self._decode_with].decode(encoded)

    def predict_for_export(self, features: Padded) -> Prediction:
        head, encoded = self.heads[self._decode_with], self.encoder(features)
        if isinstance(head, AttentionHead):
            other = f"Choose --decode_with={self._ctc}, or" if self._ctc else "Choose"
            raise UserError(f"an attention head cannot become one graph. {other} --format=onnx.")
        if not isinstance(head, FrameHead):
            return Prediction(head.decode(encoded).zeroed()[0])
        context = tf.zeros([head.greedy_context_size()], head.greedy_context_dtype)
        prediction, _ = head.greedy_for_export(encoded, context)
        if is_overridden_without(head, "decode", "greedy_for_export"):
            return Prediction(head.decode(encoded).zeroed()[0], prediction.scores)
        return prediction

    def make_stepper(self) -> Stepper | None:
        head = self.heads[self._decode_with]
        if not (step_frames_of(self.encoder) and isinstance(head, FrameHead)):
            return None
        if is_overridden_without(head, "decode", "greedy_for_export"):
            warn_of_no_stream(f"{type(head).__name__} overrides decode")
            return None
        try:
            return EncoderStepper(self.encoder, head)
        except UserError as refusal:
            warn_of_no_stream(str(refusal).removeprefix("this model cannot stream: ").rstrip("."))
            return None

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        scores = error_rates(references, hypotheses)
        if self.p.metric == "mer":
            scores["mer"] = error_rate(references, hypotheses, "mer")
        return scores

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        needed = np.max([head.min_frames(labels) for head in self.heads.values()], axis=0)
        return self.encoder.output_lengths(frames) >= needed

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        encoded = self.encoder.output_lengths(frames)
        heads = sum(
            memory_of(head, encoded, tokens, 2 * self._vocab_size) for head in self.heads.values()
        )
        return (memory_of(self.encoder, frames, tokens, self.encoder.output_dim) + heads) * (
            2 if self._consistency else 1
        )
