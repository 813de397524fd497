"""Runs an attention head for the native beam search, for rescoring, and to time its tokens."""

from collections.abc import Sequence

import numpy as np

from asrkit._searching.network import AttentionDecoder
from asrkit._searching.search import Search
from asrkit._searching.searchers import Frames
from asrkit.core import Padded
from asrkit.core._padded import stacked
from asrkit.core._vocabulary import BLANK
from asrkit.ops._found import Result, Token, ids_of
from asrkit.ops._search import AttentionSearch, align_ctc


class AttentionSearcher:
    """Searches, rescores and aligns one utterance at a time with an attention head.

    `ctc` is always the CTC head's log probabilities, or None if there is no such head.
    """

    def __init__(self, decoder: AttentionDecoder) -> None:
        self._decoder = decoder

    def search(self, search: Search, encoded: Frames, ctc: Frames | None) -> list[Result]:
        """Returns the best hypotheses of a beam search. Their tokens have no frames yet."""
        weight = 0 if ctc is None else search.p.ctc_weight
        memory, state = self._decoder.start(encoded)
        tokens = np.full([1, 1], BLANK, np.int32)
        log_probs, state = self._decoder.step(memory, state, np.zeros(1, np.int32), tokens)
        if ctc is None:
            ctc = np.zeros([0, log_probs.shape[1]], np.float32)
        # Some spare results, because different tokens can spell the same text.
        results = 2 * search.p.nbest - 1
        beam = AttentionSearch(search.fusion, search.beam_width, results, len(encoded), weight, ctc)
        while True:
            parents, newest = np.array(beam.step(np.asarray(log_probs)), np.int32)
            if not len(parents):
                return beam.results()
            tokens = np.column_stack([tokens[parents], newest])
            log_probs, state = self._decoder.step(memory, state, parents, tokens)

    def rescore(self, search: Search, encoded: Frames, by_ctc: Sequence[Result]) -> list[Result]:
        """Returns CTC's hypotheses, best first by the scores of both heads."""
        ids = [ids_of(result) for result in by_ctc]
        totals = np.sum(self._decoder.scores(encoded, padded_ids(ids)), axis=1).tolist()
        results = []
        for (tokens, score), row, total in zip(by_ctc, ids, totals, strict=True):
            ctc = score - search.fusion.score(row)
            results.append((tokens, score + (1 - search.p.ctc_weight) * (total - ctc)))
        return sorted(results, key=lambda result: -result[1])

    def align(
        self, search: Search, encoded: Frames, ctc: Frames | None, ids: Sequence[int]
    ) -> Result | None:
        """Times the ids by CTC, or else by where the head attends. Confidence is both heads'."""
        timing = self._decoder.timing(encoded, padded_ids([ids]))
        (log_probs,), (attention,) = map(np.asarray, timing)
        found = None if ctc is None else align_ctc(ctc, ids)
        weight = search.p.ctc_weight if found else 0
        if not found:  # Each token is a class of its own, and a blank costs nothing.
            by_frame = np.pad(np.log(attention[:-1, : len(encoded)].T + 1e-9), [(0, 0), (1, 0)])
            found = align_ctc(by_frame, range(1, len(ids) + 1))
        if not found:
            return None
        tokens: list[Token] = [
            (id, first, last, weight * by_ctc + (1 - weight) * float(own))
            for id, (_, first, last, by_ctc), own in zip(ids, found[0], log_probs, strict=False)
        ]
        return tokens, weight * found[1] + (1 - weight) * float(log_probs.sum())


def padded_ids(rows: Sequence[Sequence[int]]) -> Padded:
    """Returns lists of token ids as a batch, [rows, tokens]."""
    return stacked([np.array(row, np.int32) for row in rows])
