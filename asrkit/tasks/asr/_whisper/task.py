"""The task of a Whisper model."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.whisper.tokens import END
from asrkit._searching.whisper.transcriber import WhisperTranscriber
from asrkit._searching.whisper.windows import WindowDecoder
from asrkit.core import (
    FeatureExtractor,
    Layer,
    Metric,
    Packer,
    PackingTask,
    Padded,
    Prediction,
    Seed,
    Transcriber,
    Vocabulary,
    fold,
)
from asrkit.core._method_order import is_overridden
from asrkit.hyperparams import Define
from asrkit.layers import WhisperEncoder
from asrkit.tasks._row_weights import weighted
from asrkit.tasks.asr._head import Head
from asrkit.tasks.asr._task import AsrTask
from asrkit.tasks.asr._whisper.head import WhisperHead
from asrkit.tasks.asr._whisper.network import TracedWhisper
from asrkit.tasks.asr._whisper.packing import FIRST_TARGET, WhisperPacking


class WhisperTask(AsrTask, PackingTask):
    """A WhisperEncoder under a WhisperHead. It trains as any AsrTask does, and decodes in windows,
    with languages, prompts and timestamps.
    """

    class Params(AsrTask.Params):
        encoder: Layer.Params | None = Define(  # type: ignore[assignment]
            WhisperEncoder.Params(),
            "A WhisperEncoder. None takes that of train.init_from.",
            role="inherited",
        )
        heads: dict[str, Head.Params] | None = Define(  # type: ignore[assignment]
            {"attention": WhisperHead.Params()},
            "The heads by name, of which a WhisperHead decodes. None takes those of "
            "train.init_from.",
            role="inherited",
        )
        packing: WhisperPacking.Params | None = Define(
            None,
            "How utterances become training windows. None gives each its own, without timestamps, "
            "in the head's language.",
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        if p.encoder is None or p.heads is None:
            raise UserError("task.encoder or task.heads is None, so it needs train.init_from")
        super().__init__(p, input_dim, vocab_size)
        self._whisper_parts()

    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> Transcriber:
        self._refuse_skipped_overrides()
        network = TracedWhisper(*self._whisper_parts())
        decoder = WindowDecoder(network, self.p.search, vocabulary, extractor)
        return WhisperTranscriber(decoder, self.p.search, vocabulary, extractor)

    def make_packer(self, vocabulary: Vocabulary, extractor: FeatureExtractor) -> Packer | None:
        if not self.p.packing:
            return None
        encoder, head = self._whisper_parts()
        self._refuse_skipped_overrides()
        if (
            len(self.heads) > 1
            or is_overridden(head, "loss", WhisperHead)
            or head.p.label_smoothing
        ):
            raise UserError(
                "task.packing trains one WhisperHead by its plain loss, without label smoothing. "
                "Set it to None."
            )
        return self.p.packing.Instantiate(
            head, encoder.p.window_frames, extractor, vocabulary.language
        )

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        if FIRST_TARGET not in labels.columns:
            return super().loss(features, labels, seed)
        encoder, head = self._whisper_parts()
        tokens, encoded = labels.zeroed(), encoder(features, fold(seed, "encoder"))
        log_probs = head.window_log_probs(encoded, tokens, fold(seed, self._decode_with))
        targets = tf.pad(tokens[:, 1:], [[0, 0], [0, 1]], constant_values=END)
        places = tf.range(tf.shape(tokens)[1]) + 1
        counts = labels.mask() & (places >= tf.expand_dims(labels.columns[FIRST_TARGET], 1))
        losses = tf.where(counts, -tf.gather(log_probs, targets, batch_dims=2), 0)
        loss = Metric(tf.reduce_sum(losses, 1), tf.math.count_nonzero(counts, 1, dtype=tf.float32))
        return weighted({"loss": loss}, labels, self.p.weight_column)

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        fits = frames <= self._whisper_parts()[0].p.window_frames
        return super().can_learn(frames, labels) & fits

    def predict_for_export(self, features: Padded) -> Prediction:
        raise UserError(
            "a Whisper model cannot become one graph. Use --format=onnx, bundle or huggingface."
        )

    def _whisper_parts(self) -> tuple[WhisperEncoder, WhisperHead]:
        encoder, head = self.encoder, self.heads[self._decode_with]
        if not (isinstance(encoder, WhisperEncoder) and isinstance(head, WhisperHead)):
            raise UserError(
                f"a WhisperTask decodes with a WhisperEncoder and a WhisperHead, but has a "
                f"{type(encoder).__name__} and a {type(head).__name__}. An AsrTask takes any."
            )
        return encoder, head

    def _refuse_skipped_overrides(self) -> None:
        """Refuses a subclass's method that the searches would not call."""
        _, head = self._whisper_parts()
        skipped = [(self, "decode")] if is_overridden(self, "decode", AsrTask) else []
        for method in ("decode", "start_decoder", "run_decoder", "apply_logit_filters"):
            if is_overridden(head, method, WhisperHead):
                skipped.append((head, method))
        for part, method in skipped:
            raise UserError(
                f"{type(part).__name__} overrides {method}, which Whisper's searches would skip. "
                "Instead, change the encoder, or add a LogitFilter to the head's logit_filters."
            )
