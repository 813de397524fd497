"""One pass of the starting model over the training set, for its style and its frozen blocks."""

import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._decoding.restyling import Lacks, Restyler, share_out
from asrkit._store.first_pass import FRAMES
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import BoundedTranscriber, Example, Padded, RunParams
from asrkit.core._features import features_spec
from asrkit.core._fixed_weights import FixedWeight, holding_fixed
from asrkit.core._graphs import compiled
from asrkit.core._split_layer import starting_from
from asrkit.core._train_params import cache_gigabytes_of, keeps_style, rounds_frozen
from asrkit.corpus import Index
from asrkit.corpus._strings import Rows
from asrkit.runner.train._frozen_blocks import FrozenBlocks
from asrkit.runner.train._packed_feed import examples_of, padded, unpadded
from asrkit.runner.train._passes import Part, Pass

_log = logging.getLogger(__name__)

_HEARD = "heard"
_STYLE_SAMPLE = 2000  # Transcripts of each subset.


class FirstPass(Pass):
    """Transcribes the rows that lack a style, and keeps the frozen blocks' output that fits."""

    def __init__(
        self,
        p: RunParams,
        logdir: Logdir,
        model: Model,
        corpus: Index,
        usable: Rows,
        frozen: FrozenBlocks | None,
    ) -> None:
        super().__init__(p, logdir, model, corpus)
        self._frozen, self._graph = frozen, functools.cache(self._compile)
        rounded = model.weights.values() if rounds_frozen(p.train) else ()
        self._rounded = [FixedWeight(each, rounds=True) for each in rounded]
        self._lacks = np.zeros([len(corpus), len(Lacks._fields)], bool)
        if keeps_style(p.train):
            self._lacks = _lacks_by_row(corpus) & ~np.array(Lacks.of_tokens(model.vocabulary))
        self.parts = [x for x in self._plan(usable, 1e9 * cache_gigabytes_of(p.train)) if x.kinds]
        aims = {"its style": self._lacks.any(), "the frozen blocks' output": frozen}
        self.purpose = f"for {' and '.join(aim for aim, is_wanted in aims.items() if is_wanted)}"

    def restyled(self) -> Index:
        """Returns the training set with the starting model's case and punctuation."""
        if not (heard := self.results(_HEARD)):
            return self.corpus
        corpus, restyler = self.corpus, Restyler(heard.values(), self.model.vocabulary.language)
        texts = list(corpus.texts)
        for row, theirs in heard.items():
            texts[row] = restyler.restyle(texts[row], theirs, Lacks(*self._lacks[row]))
        example = min(heard)
        _log.info(
            "%s transcripts take the starting model's style (train.keep_style). %r becomes %r",
            *(f"{len(heard):,}", corpus.texts[example][:80], texts[example][:80]),
        )
        return corpus.with_texts(texts)

    def _plan(self, usable: Rows, room: float) -> Iterator[Part]:
        corpus, frozen = self.corpus, self._frozen
        lacking = self._lacks[usable].any(1)
        for part in (*self.divided(usable[lacking], _HEARD), *self.divided(usable[~lacking])):
            if frozen:
                frames = corpus.seconds[part.rows] / self.model.extractor.frame_seconds
                lengths = frozen.encoder.output_lengths(np.ceil(frames).astype(np.int64))
                room -= 2 * frozen.encoder.output_dim * int(lengths.sum())
            yield part._replace(kinds=(*part.kinds, FRAMES)) if frozen and room >= 0 else part

    def compute(self, corpus: Index, kinds: Sequence[str]) -> dict[str, dict[int, Any]]:
        found: dict[str, dict[int, Any]] = {kind: {} for kind in kinds}
        transcriber = self.model.audio_decoder.transcriber if _HEARD in kinds else None
        in_windows = isinstance(transcriber, BoundedTranscriber)
        decodes, examples = _HEARD in kinds and not in_windows, dict[int, Example]()
        # A row that cannot be read is reported when training meets it.
        for rows, batch in self.model.input.evaluation_batches(corpus, lambda *_: None):
            places = rows.tolist()
            if decodes or FRAMES in kinds:
                frames, ids = self._graph(decodes, FRAMES in kinds)(batch.features)
                if FRAMES in kinds:
                    found[FRAMES].update(zip(places, unpadded(frames), strict=True))
                if decodes:
                    texts = (self.model.vocabulary.decode(x.tolist()) for x in unpadded(ids))
                    found[_HEARD].update(zip(places, texts, strict=True))
            if in_windows:
                examples.update(zip(places, examples_of(batch), strict=True))
        if isinstance(transcriber, BoundedTranscriber):
            found[_HEARD] = self._heard_in_windows(transcriber, corpus, examples)
        return found

    def _heard_in_windows(
        self, transcriber: BoundedTranscriber, corpus: Index, examples: Mapping[int, Example]
    ) -> dict[int, str]:
        """Joins utterances whose columns agree, since a short one costs as much as a window."""

        def kind(place: int) -> list[Any]:
            return list(examples[place].columns.values())

        most = transcriber.max_seconds / self.model.extractor.frame_seconds
        windows: list[list[int]] = []
        for _, places in itertools.groupby(sorted(examples, key=lambda x: (kind(x), x)), kind):
            room = 0.0
            for place in places:
                if (room := room - len(examples[place].features)) < 0:
                    windows.append([])
                    room = most - len(examples[place].features)
                windows[-1].append(place)
        joined = [np.concatenate([examples[at].features for at in each]) for each in windows]
        found = transcriber.transcribe(padded(joined), False) if joined else []
        language, texts = self.model.vocabulary.language, dict[int, str]()
        for window, heard in zip(windows, found, strict=True):
            parts = share_out(heard.text, [corpus.texts[at] for at in window], language)
            texts.update(zip(window, parts, strict=True))
        return texts

    def _compile(self, decodes: bool, keeps_frames: bool) -> Any:
        """Returns a graph from features to the frozen blocks' frames and the ids, or to either."""

        def compute(features: Padded) -> tuple[Padded | None, Padded | None]:
            with holding_fixed(self._rounded, lambda _: ()):
                kept = self._frozen.run(features) if self._frozen and keeps_frames else None
                with starting_from(kept):
                    ids = self.model.task.decode(features) if decodes else None
            return kept and kept.frames, ids

        return compiled(compute, features_spec(self.model.input.feature_dim))


def _lacks_by_row(corpus: Index) -> NDArray[np.bool_]:
    """Returns each row's `Lacks`: its subset's, and its own if it came from an unstyled corpus."""
    names, codes = corpus.subsets.coded()
    found = np.zeros([len(corpus), len(Lacks._fields)], bool)
    for code in range(len(names)):
        rows = np.flatnonzero(codes == code)
        found[rows] = lacks = Lacks.of(corpus.texts.take(rows[:: len(rows) // _STYLE_SAMPLE + 1]))
        if len(rows) and not all(lacks):
            found[rows] |= np.array([Lacks.of_stray(each) for each in corpus.texts.take(rows)])
    return found
