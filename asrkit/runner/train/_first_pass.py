"""One pass of the starting model over the training set, for its style and its frozen blocks."""

import functools
import hashlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from asrkit._decoding.restyling import Lacks, Restyler, share_out
from asrkit._store.first_pass import FirstPassFiles
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import BoundedTranscriber, Example, Padded, RunParams
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._split_layer import starting_from
from asrkit.core._train_params import cache_gigabytes_of, keeps_style
from asrkit.corpus import Index
from asrkit.corpus._strings import Rows
from asrkit.hyperparams._tree import key_texts, keys_with_role
from asrkit.runner.train._frozen_blocks import Frames, FrozenBlocks
from asrkit.runner.train._packed_feed import examples_of, padded, unpadded

_log = logging.getLogger(__name__)

_PART_SECONDS, _MOST_PARTS = 600, 1000  # A kill loses the work on one part.
_STYLE_SAMPLE = 2000  # Transcripts of each subset.
_SECONDS_BETWEEN_LINES = 60


class _Part(NamedTuple):
    """Some rows of the training set, and what is wanted of them."""

    rows: Rows
    digest: str  # Of all that the results depend on.
    wants_texts: bool
    wants_frames: bool


class FirstPass:
    """Plans the pass, runs the parts that the logdir lacks, and reads the results."""

    def __init__(
        self,
        p: RunParams,
        logdir: Logdir,
        model: Model,
        corpus: Index,
        usable: Rows,
        frozen: FrozenBlocks | None,
    ) -> None:
        """With `frozen`, those blocks' output is wanted."""
        self._p, self._model, self._corpus, self._frozen = p, model, corpus, frozen
        self._files = FirstPassFiles(logdir.first_pass)
        self._lacks = _lacks_by_subset(model, corpus) if keeps_style(p.train) else {}
        self._graph = functools.cache(self._compile)
        self._parts = [x for x in self._plan(usable) if x.wants_texts or x.wants_frames]

    def run(self, host: int, hosts: int, load_start: Callable[[], None]) -> None:
        """Computes this host's share of what is missing, after calling `load_start` if any is."""
        names, files = self._files.names(), self._files
        if not host:
            files.delete_frames(but=[each.digest for each in self._parts])
        parts = [
            each
            for each in self._parts[host::hosts]
            if (each.wants_texts and files.texts_name(each.digest) not in names)
            or (each.wants_frames and files.frames_name(each.digest) not in names)
        ]
        if not parts:
            return
        load_start()
        seconds = np.cumsum([self._corpus.seconds[each.rows].sum() for each in parts])
        _log.info("The starting model first hears %.2f hours, once", seconds[-1] / 3600)
        began = last_line = time.monotonic()
        for part, done in zip(parts, seconds.tolist(), strict=True):
            self._compute(part)
            if (now := time.monotonic()) - last_line > _SECONDS_BETWEEN_LINES and done < seconds[
                -1
            ]:
                left = tqdm.format_interval((now - began) * (seconds[-1] / done - 1))
                _log.info("Heard %.0f%%, %s left", 100 * done / seconds[-1], left)
                last_line = now

    def restyled(self) -> Index:
        """Returns the training set with the starting model's case and punctuation."""
        heard = self._by_row(self._files.read_texts, [x for x in self._parts if x.wants_texts])
        if not heard:
            return self._corpus
        corpus, restyler = self._corpus, Restyler(heard.values(), self._model.vocabulary.language)
        texts, subsets = list(corpus.texts), list(corpus.subsets)
        for row, theirs in heard.items():
            texts[row] = restyler.restyle(texts[row], theirs, self._lacks[subsets[row]])
        example = min(heard)
        _log.info(
            "%s transcripts take the starting model's style (train.keep_style), as %r does: %r",
            *(f"{len(heard):,}", corpus.texts[example][:80], texts[example][:80]),
        )
        return corpus.with_texts(texts)

    def frames(self) -> dict[int, Frames]:
        """Returns the frozen blocks' output for the rows that fit the cache."""
        return self._by_row(self._files.read_frames, [x for x in self._parts if x.wants_frames])

    def _by_row(
        self, read: Callable[[str], Mapping[int, Any]], parts: list[_Part]
    ) -> dict[int, Any]:
        return {int(x.rows[at]): value for x in parts for at, value in read(x.digest).items()}

    def _plan(self, usable: Rows) -> Iterator[_Part]:
        corpus, frozen = self._corpus, self._frozen
        names, codes = corpus.subsets.coded()
        lacking = np.array([name in self._lacks for name in names], bool)[codes[usable]]
        size = max(_PART_SECONDS, corpus.seconds[usable].sum() / _MOST_PARTS)
        room, settings = 1e9 * cache_gigabytes_of(self._p.train), self._settings()
        for wants_texts in (True, False):
            rows = usable[lacking == wants_texts]
            rows = rows[np.argsort(corpus.seconds[rows], kind="stable")]
            numbers = np.cumsum(corpus.seconds[rows]) // size
            for own in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else ():
                if frozen:
                    frames = corpus.seconds[own] / self._model.extractor.frame_seconds
                    lengths = frozen.encoder.output_lengths(np.ceil(frames).astype(np.int64))
                    room -= 2 * frozen.encoder.output_dim * int(lengths.sum())
                digest = hashlib.sha256(f"{settings} {corpus.take(own).digest()}".encode())
                yield _Part(own, digest.hexdigest()[:16], wants_texts, bool(frozen) and room >= 0)

    def _settings(self) -> str:
        """Returns what the results depend on. Until there is a checkpoint, any of it may change."""
        free = tuple(f"{key}." for key in keys_with_role(self._p, "runtime", "local"))
        own = ("task", "input", "train.init_from", "train.freeze", "train.lora")
        texts = key_texts(self._p).items()
        return repr([x for x in texts if x[0].startswith(own) and not f"{x[0]}.".startswith(free)])

    def _compute(self, part: _Part) -> None:
        corpus, texts, frames = self._corpus.take(part.rows), dict[int, str](), dict[int, Any]()
        transcriber = self._model.audio_decoder.transcriber if part.wants_texts else None
        in_windows = isinstance(transcriber, BoundedTranscriber)
        decodes, examples = part.wants_texts and not in_windows, dict[int, Example]()
        # A row that cannot be read is reported when training meets it.
        for rows, batch in self._model.input.evaluation_batches(corpus, lambda *_: None):
            places = rows.tolist()
            if decodes or part.wants_frames:
                lower, ids = self._graph(decodes, part.wants_frames)(batch.features)
                if part.wants_frames:
                    frames.update(zip(places, unpadded(lower), strict=True))
                if decodes:
                    decoded = (self._model.vocabulary.decode(x.tolist()) for x in unpadded(ids))
                    texts.update(zip(places, decoded, strict=True))
            if in_windows:
                examples.update(zip(places, examples_of(batch), strict=True))
        if isinstance(transcriber, BoundedTranscriber):
            texts = self._heard_in_windows(transcriber, corpus, examples)
        if part.wants_frames:
            self._files.write_frames(part.digest, frames)
        if part.wants_texts:
            self._files.write_texts(part.digest, texts)

    def _heard_in_windows(
        self, transcriber: BoundedTranscriber, corpus: Index, examples: Mapping[int, Example]
    ) -> dict[int, str]:
        """Joins utterances whose columns agree, since a short one costs as much as a window."""

        def kind(place: int) -> list[Any]:
            return list(examples[place].columns.values())

        most = transcriber.max_seconds / self._model.extractor.frame_seconds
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
        language, texts = self._model.vocabulary.language, dict[int, str]()
        for window, heard in zip(windows, found, strict=True):
            parts = share_out(heard.text, [corpus.texts[at] for at in window], language)
            texts.update(zip(window, parts, strict=True))
        return texts

    def _compile(self, decodes: bool, keeps_frames: bool) -> Any:
        """Returns a graph from features to the frozen blocks' frames and the ids, or to either."""

        def compute(features: Padded) -> tuple[Padded | None, Padded | None]:
            kept = self._frozen.run(features) if self._frozen and keeps_frames else None
            with starting_from(kept):
                return kept and kept.frames, self._model.task.decode(features) if decodes else None

        return compiled(compute, features_spec(self._model.input.feature_dim))


def _lacks_by_subset(model: Model, corpus: Index) -> dict[str, Lacks]:
    """Returns what each subset's transcripts lack that the model's tokens can write."""
    cannot_write = Lacks.of_tokens(model.vocabulary)
    names, codes = corpus.subsets.coded()
    found = {}
    for code, name in enumerate(names):
        rows = np.flatnonzero(codes == code)
        lacks = Lacks.of(corpus.texts.take(rows[:: len(rows) // _STYLE_SAMPLE + 1]))
        found[name] = Lacks(*(a and not b for a, b in zip(lacks, cannot_write, strict=True)))
    return {name: lacks for name, lacks in found.items() if any(lacks)}
