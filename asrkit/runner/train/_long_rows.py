"""`train.cut_long_rows`: utterances that are too long for the model, cut with their transcripts."""

import logging
from collections.abc import Sequence

import numpy as np

from asrkit._decoding import alignment_cuts
from asrkit._scoring.rates import error_rate
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit._text.normalization import normalize
from asrkit.core import RunParams
from asrkit.corpus import Index
from asrkit.corpus._index import Kind
from asrkit.corpus._strings import Strings
from asrkit.runner.train._passes import Pass

_log = logging.getLogger(__name__)

_CUTS = "cuts"
_WORST_CER = 0.5  # A transcript that is further from the label cannot tell where its words are.
_SPARE_SECONDS = 0.1


class LongRows(Pass):
    """Finds pauses at which to cut each row over `input.max_seconds`, and the words between."""

    purpose = "to cut the utterances that are over input.max_seconds"

    def __init__(self, p: RunParams, logdir: Logdir, model: Model, corpus: Index) -> None:
        super().__init__(p, logdir, model, corpus)
        most = p.input.Get("max_seconds") * min(*p.input.Get("speeds"), 1)
        self._most_seconds = max(most - _SPARE_SECONDS, most / 2)
        is_long = (corpus.seconds > most) & ~corpus.has(Kind.FEATURES)
        is_long[list(corpus.bad_rows())] = False
        self.parts = list(self.divided(np.flatnonzero(is_long), _CUTS))

    def compute(self, corpus: Index, kinds: Sequence[str]) -> dict[str, dict[int, object]]:
        decoder, cuts = self.model.audio_decoder, dict[int, object]()
        decoder.transcriber.require_words()
        for row, heard in decoder.transcribe_rows(corpus, {}, lambda *_: None, True).items():
            text, language = corpus.texts[row], self.model.vocabulary.language or heard.language
            ref, hyp = ([normalize(each, language)] for each in (text, heard.text))
            if ref[0] and error_rate(ref, hyp, "cer") <= _WORST_CER:
                sizes = float(corpus.seconds[row]), self._most_seconds
                cuts[row] = list(alignment_cuts.parts(text, heard.words, *sizes, language))
        return {_CUTS: cuts}

    def cut(self) -> Index:
        """Returns the corpus with the pieces of each such row in its place, as ID/1, ID/2."""
        if not self.parts:
            return self.corpus
        corpus, cuts = self.corpus, self.results(_CUTS)
        cuts = {row: [each for each in pieces if each[2]] for row, pieces in cuts.items()}
        counts = np.ones(len(corpus), np.int64)
        counts[list(cuts)] = list(map(len, cuts.values()))
        whole = corpus.take(np.repeat(np.arange(len(corpus)), counts))
        ids, texts, firsts = list(whole.ids), list(whole.texts), np.cumsum(counts) - counts
        starts, sizes = whole.starts.copy(), whole.num_samples.copy()
        for row, pieces in cuts.items():
            for at, (*seconds, text) in enumerate(pieces, firsts[row]):
                start, end = (round(each * corpus.sample_rates[row]) for each in seconds)
                starts[at], sizes[at] = max(starts[at], 0) + start, min(end, sizes[at]) - start
                ids[at], texts[at] = f"{ids[at]}/{at - firsts[row] + 1}", text
        _log.info(
            "Cut %s long utterances into %s", f"{len(cuts):,}", f"{counts[list(cuts)].sum():,}"
        )
        if left := sum(len(each.rows) for each in self.parts) - len(cuts):
            _log.warning(
                "%d stay too long, since the starting model cannot follow their text", left
            )
        return whole.replace(ids=Strings.of(ids), starts=starts, num_samples=sizes).with_texts(
            texts
        )
