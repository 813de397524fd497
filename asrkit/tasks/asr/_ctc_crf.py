"""CTC-CRF (Xiang and Ou 2019), which is lattice-free MMI with CTC's blanks."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from asrkit import ops
from asrkit._searching.searchers import CrfSearcher, FrameSearcher
from asrkit.core import LabelLearner, MemoryEstimator, Padded, Seed
from asrkit.hyperparams import Define
from asrkit.ops._crf import TokenGraph, crf_normalizer
from asrkit.tasks.asr._crf_graph import estimate_graph
from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._forbidding import without_forbidden
from asrkit.tasks.asr._head import floored, log_softmax, output_layer


class CtcCrfHead(CtcHead, LabelLearner, MemoryEstimator):
    """A CTC head with a second output, which is trained to be searched with a language model.

    That output's loss gives each text its probability under an n-gram model of the training labels
    for nothing. So it scores how well a spelling fits the sound, and not how usual the spelling is.
    """

    class Params(CtcHead.Params):
        contexts: int = Define(
            500,
            "The most histories of two or more tokens in the loss's n-gram model.",
            at_least=0,
            at_most=10**6,
        )
        plain_weight: float = Define(
            0.15, "The weight of the loss of the plain CTC output, beside the CRF's.", at_least=0
        )
        smoothing: float = Define(
            0.05,
            "The share of the CRF output's loss that is plain CTC. It keeps the scores in range.",
            at_least=0,
            at_most=1,
        )

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.crf_output = output_layer(input_dim, vocab_size)
        self._vocab_size, self._entropy = vocab_size, 0.0
        self._graph: TokenGraph | None = None

    def learn_from_labels(self, labels: Iterable[tf.RaggedTensor]) -> None:
        self._graph, self._entropy = estimate_graph(labels, self.p.contexts)

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        """Outside training, and for intermediate CTC, it is the plain output's loss alone."""
        plain = super().loss(encoded, labels, seed)
        if not seed:
            return plain
        log_probs = Padded(log_softmax(self.crf_output(encoded.zeroed())), encoded.lengths)
        crf = ops.ctc_loss(log_probs, labels)
        if self._graph is not None:
            # The entropy stands for the labels' own cost in the graph, which has no gradient.
            cost = self._entropy * tf.cast(labels.lengths, tf.float32)
            crf += (1 - self.p.smoothing) * (crf_normalizer(log_probs, self._graph) + cost)
        return crf + self.p.plain_weight * plain

    def search_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        """Returns the plain output's log probabilities, and after them the CRF's."""
        crf = log_softmax(floored(self.logits_for_search(self.crf_output(encoded))))
        crf = without_forbidden(crf, self.forbidden_tokens)
        return tf.concat([super().search_frames(encoded), crf], -1)

    def make_frame_searcher(self) -> FrameSearcher:
        return CrfSearcher(self._vocab_size)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        return frames * (7 * self._vocab_size + 2 * self.p.contexts)

    def _greedy_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return super().search_frames(encoded)
