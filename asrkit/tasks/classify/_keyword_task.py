"""The keyword-spotting task: a class for each window of audio."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._scoring.rates import error_rates
from asrkit._searching.spotting import KeywordSpotter, Sliding
from asrkit.core import (
    ExportableTask,
    FeatureExtractor,
    Metric,
    PackingTask,
    Padded,
    Prediction,
    Seed,
    TranscribingTask,
    Vocabulary,
    fold,
)
from asrkit.core._graphs import compiled
from asrkit.core._padded import one_row
from asrkit.core._vocabulary import RESERVED, UNKNOWN
from asrkit.hyperparams import Define
from asrkit.inputs import LogMel, SpecAugment
from asrkit.layers import ConvolutionModule, FeedForward, LayerNorm, Linear, Subsampling, residual
from asrkit.tasks.classify._keyword_windows import OTHER, WINDOWS_IN_A_ROW, KeywordWindows

_MEAN, _STDDEV = 12.0, 4.0  # Of log-mel features, roughly, over the levels that training has.
_STRIDE, _MARGIN = 4, 3  # The subsampling's, and its frames at each end that read any padding.
_KERNEL_SIZE = 5


class KeywordTask(TranscribingTask, ExportableTask, PackingTask):
    """Spots keywords with a small convolutional network, whose input is the samples themselves.

    No layer reads beyond a window, so one pass over long audio gives every window the scores that
    it would get alone. The classes are the tokens: 0 is silence and noise, and 1 is other speech.
    """

    class Params(TranscribingTask.Params):
        window_seconds: float = Define(
            1.2,
            "The audio that the model hears at once, in steps of 40 ms.",
            at_least=0.7,
            at_most=5,
        )
        frontend: LogMel.Params = Define(
            LogMel.Params(num_bins=40, energy_floor=1.0),
            "The features, at the input's sample rate.",
        )
        spec_augment: SpecAugment.Params | None = Define(
            SpecAugment.Params(
                freq_mask_max_bins=6,
                time_mask_count=WINDOWS_IN_A_ROW,
                time_mask_max_frames=7,
                time_warp_max_frames=5,
                freq_warp_bins=1.5,
                filter_gain=0.25,
            ),
            "Masks and warps each window's features in training. None does not.",
        )
        windows: KeywordWindows.Params = Define(
            KeywordWindows.Params(), "How clips become training windows."
        )
        channels: int = Define(24, "The channels of the first convolutions.", at_least=1)
        dim: int = Define(96, "The width of the blocks.", at_least=1)
        num_blocks: int = Define(2, "The number of blocks.", at_least=0)
        dropout: float = Define(
            0.1, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )
        label_smoothing: float = Define(
            0.02,
            "The share of each target that is spread over all classes, in the training loss only.",
            at_least=0,
            at_most=1,
        )
        running_weight: float = Define(
            0.3, "The weight of each window in a long clip of other sounds.", at_least=0
        )
        threshold: float = Define(
            0.75, "The confidence that makes a hit.", at_least=0.001, at_most=1, role="search"
        )

    p: Params
    headline = "wer"
    vocabulary_weights = ("output.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._frontend: LogMel = p.frontend.Instantiate(_MEAN, _STDDEV)
        self._augment = p.spec_augment and p.spec_augment.Instantiate()
        steps = round(p.window_seconds * self._frontend.sample_rate / self._step())
        self._window = steps * self._step()
        frames = self._frontend.count_frames(np.array(self._window))
        self._pooled = int(frames // _STRIDE - 2 * _MARGIN + 1 - p.num_blocks * (_KERNEL_SIZE - 1))
        if input_dim != 1 or self._pooled < 1:
            raise UserError(
                "a KeywordTask needs a KeywordInput, and a window_seconds that is long enough for "
                "its num_blocks"
            )
        bins = self._frontend.feature_dim
        self.subsampling = Subsampling(bins, p.channels, p.dim, _STRIDE, residual=2)
        self.convolutions = [ConvolutionModule(p.dim, _KERNEL_SIZE) for _ in range(p.num_blocks)]
        self.feed_forwards = [FeedForward(p.dim, 2 * p.dim) for _ in range(p.num_blocks)]
        self.norm, self.mixing = LayerNorm(p.dim), FeedForward(2 * p.dim, 2 * p.dim)
        self.output = Linear(2 * p.dim, vocab_size)

    @classmethod
    def apply_search_options(
        cls, p: Params, options: Mapping[str, Any], frame_seconds: float
    ) -> None:
        super().apply_search_options(p, {k: v for k, v in options.items() if k != "threshold"}, 0)
        p.Set(**options)

    def window_logits(self, audio: Padded, seed: Seed | None = None) -> Padded:
        """Maps [batch, samples, 1] to [batch, windows, classes]. A short row is one window."""
        samples = self._centred(audio)
        lengths = tf.maximum(audio.lengths, self._window)
        x = self._frontend.normalized_features(Padded(samples, lengths))
        if seed and self._augment:
            rows = tf.shape(lengths)
            x = self._augment(
                x, tf.random.stateless_uniform(rows, seed.tensor, 0, 2**31 - 1, tf.int32)
            )
        y, rate, reach = (
            self.subsampling(x)[0].values[:, _MARGIN:],
            self.p.dropout,
            _KERNEL_SIZE // 2,
        )
        for number, convolution in enumerate(self.convolutions):
            whole = Padded(y, tf.fill(tf.shape(lengths), tf.shape(y)[1]))
            y = residual(y, convolution(whole)[0], rate, fold(seed, number))[:, reach:-reach]
            y = residual(y, self.feed_forwards[number](y), rate, fold(seed, f"own {number}"))
        y = tf.expand_dims(self.norm(y), 1)
        pools = (
            pool(y, [1, self._pooled], 1, "VALID") for pool in (tf.nn.max_pool, tf.nn.avg_pool)
        )
        y = tf.squeeze(tf.concat(list(pools), 3), 1)
        counts = (lengths - self._window) // self._step() + 1
        y = y[:, : (tf.shape(samples)[1] - self._window) // self._step() + 1]
        return Padded(self.output(residual(y, self.mixing(y), rate, fold(seed, "mixing"))), counts)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """Returns a cross-entropy for each row: one of KeywordWindows' in training, else a clip."""
        truth = tf.pad(labels.values, [[0, 0], [0, WINDOWS_IN_A_ROW]])[:, :WINDOWS_IN_A_ROW]
        if seed:
            log_probs = tf.nn.log_softmax(self.window_logits(features, seed).values)
            own, running = self._window_losses(log_probs, truth), _no_keyword_losses(log_probs)
            others = self.p.running_weight * tf.reduce_sum(running, 1) / WINDOWS_IN_A_ROW
        else:  # A clip's word may touch its ends, and needs a pause on each side.
            pause = self._window // 2
            values = tf.pad(features.zeroed(), [[0, 0], [pause, pause], [0, 0]])
            log_probs, counts = self._log_probs(Padded(values, features.lengths + 2 * pause))
            is_valid = Padded(log_probs, counts).mask()
            losses = -tf.gather(log_probs, truth[:, 0], axis=2, batch_dims=1)
            own = tf.reduce_min(tf.where(is_valid, losses, np.inf), 1)
            others = tf.reduce_max(tf.where(is_valid, _no_keyword_losses(log_probs), 0.0), 1)
        loss = tf.where(labels.lengths > 0, own, others)
        return {"loss": Metric(loss, tf.ones_like(loss))}

    def decode(self, features: Padded) -> Padded:
        """Returns each row's likeliest keyword, if any window gives it the threshold."""
        best = self._best(self._log_probs(features))
        return Padded(tf.expand_dims(best, 1), tf.minimum(best, 1))

    def predict_for_export(self, features: Padded) -> Prediction:
        log_probs = self._log_probs(features)
        return Prediction(self._best(log_probs), log_probs)

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return error_rates(references, hypotheses)

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        counts = labels.row_lengths().numpy()
        if counts.max(initial=0) > 1:
            raise UserError("a KeywordTask needs input.tokenizer:KeywordLabels")
        is_known = np.ones(len(counts), bool)
        is_known[counts > 0] = labels.flat_values.numpy() != UNKNOWN
        return (frames > 0) & is_known

    def make_packer(self, vocabulary: Vocabulary, extractor: FeatureExtractor) -> KeywordWindows:
        return self.p.windows.Instantiate(self._window, self._rate_of(extractor))

    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> KeywordSpotter:
        def score(samples: tf.Tensor) -> tf.Tensor:
            return self._log_probs(one_row(tf.expand_dims(samples, 1))).values[0]

        graph, rate = compiled(score, tf.TensorSpec([None])), self._rate_of(extractor)
        sliding = Sliding(self._window, self._step(), self.p.threshold)
        return KeywordSpotter(graph, vocabulary.tokens, rate, sliding)

    def _window_losses(self, log_probs: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        """Returns each row's mean cross-entropy in the windows that lie end to end."""
        smoothing, classes = self.p.label_smoothing, log_probs.shape[2]
        target = (1 - smoothing) * tf.one_hot(truth, classes) + smoothing / classes
        starts = tf.range(WINDOWS_IN_A_ROW) * (self._window // self._step())
        return -tf.reduce_mean(tf.reduce_sum(target * tf.gather(log_probs, starts, axis=1), 2), 1)

    def _centred(self, audio: Padded) -> tf.Tensor:
        """Returns [batch, samples], with a row that is short in the middle of a silent window."""
        samples, window = tf.squeeze(tf.cast(audio.zeroed(), tf.float32), 2), self._window
        samples = tf.pad(samples, [[0, 0], [window, tf.maximum(window - tf.shape(samples)[1], 0)]])
        rows, width = tf.shape(samples)[0], tf.shape(samples)[1]
        starts = tf.range(rows) * width + window - tf.maximum(window - audio.lengths, 0) // 2
        first = tf.gather(tf.reshape(samples, [-1]), tf.expand_dims(starts, 1) + tf.range(window))
        return tf.concat([first, samples[:, 2 * window :]], 1)

    def _step(self) -> int:
        return _STRIDE * self._frontend.hop_samples

    def _log_probs(self, features: Padded) -> Padded:
        logits, counts = self.window_logits(features)
        return Padded(tf.nn.log_softmax(logits), counts)

    def _best(self, log_probs: Padded) -> tf.Tensor:
        chances = tf.reduce_max(Padded(tf.exp(log_probs[0]), log_probs[1]).zeroed(), 1)
        keywords = chances[:, len(RESERVED) :]
        is_sure = tf.cast(tf.reduce_max(keywords, 1) >= self.p.threshold, tf.int32)
        return (tf.argmax(keywords, 1, tf.int32) + len(RESERVED)) * is_sure

    def _rate_of(self, extractor: FeatureExtractor) -> int:
        if extractor.sample_rate != self._frontend.sample_rate:
            raise UserError("task.frontend.sample_rate must be the same as input.frontend's")
        return extractor.sample_rate


def _no_keyword_losses(log_probs: tf.Tensor) -> tf.Tensor:
    """Returns each window's loss if it is silence or other speech, whichever of them."""
    return -tf.reduce_logsumexp(log_probs[..., : OTHER + 1], -1)
