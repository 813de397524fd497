"""CTC-CRF (Xiang and Ou 2019), which is lattice-free MMI with CTC's blanks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit import ops
from asrkit.core import LabelLearner, MemoryEstimator, Padded, Seed
from asrkit.hyperparams import Define
from asrkit.ops._crf import TokenGraph, crf_normalizer
from asrkit.ops._found import Result, Token
from asrkit.ops._search import Fusion
from asrkit.tasks.asr._crf_graph import estimate_graph
from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._forbidding import without_forbidden
from asrkit.tasks.asr._head import floored, log_softmax, output_layer
from asrkit.tasks.asr._searchers import CtcSearcher, Frames, FrameSearch, FrameSearcher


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
        return _Searcher(self._vocab_size)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        return frames * (7 * self._vocab_size + 2 * self.p.contexts)

    def _greedy_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return super().search_frames(encoded)


class _Searcher(CtcSearcher):
    """Searches the CRF's half of each frame if a language model scores every token of it."""

    def __init__(self, vocab_size: int) -> None:
        self._plain, self._crf = slice(vocab_size), slice(vocab_size, None)

    def start(self, fusion: Fusion, beam_size: int, horizon: int) -> FrameSearch:
        is_scored = fusion.has_token_ngrams or (fusion.has_words and not fusion.is_folded)
        half = self._crf if is_scored else self._plain
        return _HalfSearch(super().start(fusion, beam_size, horizon), half)

    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        return super().align(np.ascontiguousarray(frames[:, self._plain]), ids)


class _HalfSearch:
    """A search that reads one half of each frame."""

    def __init__(self, search: FrameSearch, half: slice) -> None:
        self._search, self._half, self.settled = search, half, 0

    def advance(self, frames: Frames, /) -> None:
        self._search.advance(np.ascontiguousarray(frames[:, self._half]))
        self.settled = self._search.settled

    def best(self, first: int, /) -> list[Token]:
        return self._search.best(first)

    def results(self) -> list[Result]:
        return self._search.results()
