"""Transcribes and aligns corpora and recordings of any length, in bounded memory."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit._base.errors import RunError
from asrkit._decoding import alignment_cuts, windowing
from asrkit._decoding.guards import Decode, Guard
from asrkit._decoding.sentence_seams import with_sentences_joined
from asrkit._decoding.steady_language import in_steady_language
from asrkit._decoding.windowing import AudioReader, Recording, Samples, Window, WordJoiner
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import clean, join_words
from asrkit.core import BoundedTranscriber, FeatureExtractor, Padded, Transcriber
from asrkit.core._features import batch_for
from asrkit.core._padded import rows_of
from asrkit.corpus import _audio
from asrkit.corpus._index import LONGEST_SECONDS, Index, Kind
from asrkit.corpus._native import Unreadable, resample
from asrkit.corpus._strings import Rows

if TYPE_CHECKING:
    from asrkit.core import Batch, Input
    from asrkit.core._input import OnLost

_log = logging.getLogger(__name__)

TOO_SHORT = "the audio is too short for its transcript"

OnWords = Callable[[int, Sequence[Word]], None]
"""Is given a row and its next words that are final, while a long recording is being decoded."""


class Result(NamedTuple):
    """A row's transcript, which is empty if there was a `problem`."""

    row: int
    transcript: Transcript = Transcript("")
    problem: str = ""


def batches(
    input: Input, corpus: Index, usable: Rows, on_lost: OnLost, doing: str
) -> Iterator[tuple[Rows, Batch]]:
    """Yields batches that hold each of the `usable` rows once, under a progress bar."""
    loaded = input.evaluation_batches(
        corpus.take(usable), lambda row, reason: on_lost(int(usable[row]), reason), True
    )
    with utterance_bar(doing, len(usable)) as bar:
        for rows, batch in loaded if len(usable) else ():
            yield usable[rows], batch
            bar.update(len(rows))


class AudioDecoder:
    """Runs a transcriber over audio. Up to two windows are taken whole, and more in windows.

    A BoundedTranscriber is never given more than it can hear.
    """

    shows_progress = True  # Of a long recording, on a terminal.
    language: str | None = None  # That of the model's vocabulary.

    def __init__(
        self, extractor: FeatureExtractor, transcriber: Transcriber, input: Input | None = None
    ) -> None:
        """Without an input, utterances are read one at a time, unless `batch_seconds` is set."""
        self.extractor, self.transcriber, self._input = extractor, transcriber, input
        self.batch_seconds = min(input.p.batch_seconds, input.p.micro_batch_seconds) if input else 0
        self._bounded = transcriber if isinstance(transcriber, BoundedTranscriber) else None
        most = self._bounded.max_seconds if self._bounded else LONGEST_SECONDS
        self._seeks_sentences = bool(self._bounded or transcriber.is_guarded)  # As places to cut.
        self.window_seconds = min(transcriber.window_seconds, most)
        self.longest_whole_seconds = min(2 * self.window_seconds, most)

    def unusable_rows(self, corpus: Index) -> dict[int, str]:
        """Returns the rows that cannot be decoded, with the reasons."""
        return self._input.unusable_rows(corpus, None) if self._input else corpus.known_problems()

    def transcribe_corpus(
        self, corpus: Index, with_words: bool, on_words: OnWords | None = None
    ) -> Iterator[list[Result]]:
        """Yields a result for every row, in order: each time, all those that are ready."""
        corpus = corpus.without_transcripts()
        return self._transcribed(corpus, self.unusable_rows(corpus), with_words, on_words)

    def transcribe_rows(
        self, corpus: Index, unusable: Mapping[int, str], on_lost: OnLost, with_words: bool
    ) -> dict[int, Transcript]:
        """Returns the transcripts by row, but for those that are unusable or cannot be read."""
        results, found = self._transcribed(corpus, unusable, with_words, None), {}
        with utterance_bar("Decoding", len(corpus)) as bar:
            for row, transcript, problem in itertools.chain.from_iterable(results):
                if not problem:
                    found[row] = transcript
                elif row not in unusable:
                    on_lost(row, problem)
                bar.update()
        return found

    def align_corpus(self, corpus: Index) -> Iterator[list[Result]]:
        """Yields the word times of every row's own transcript, as `transcribe_corpus` does."""

        def of_recording(recording: Recording, row: int) -> Transcript | None:
            return self.align(recording, corpus.texts[row])

        def of_batch(features: Padded, rows: Rows) -> Sequence[Transcript | None]:
            found = self.transcriber.align(features, list(corpus.texts.take(rows)))
            for at, row in enumerate(rows.tolist()):
                if self._bounded and not found[at] and not corpus.has(Kind.FEATURES)[row]:
                    found[at] = of_recording(recording_of(_audio.Clip.of(corpus, row)), row)
            return found

        return self.answer_in_order(corpus, self.unusable_rows(corpus), of_batch, of_recording)

    def transcribe(
        self,
        recording: Recording,
        with_words: bool,
        on_words: Callable[[Sequence[Word]], None] | None = None,
    ) -> Transcript:
        """Returns the transcript of a recording of any length.

        If it is cut into windows, `on_words` gets all but its last words early, as they settle.
        """
        if recording.seconds <= self.longest_whole_seconds:
            return self._transcribe_clips([_samples_of(recording)], recording.rate, with_words)[0]
        joiner, texts, had_more = WordJoiner(), [], False
        languages = collections.Counter[str | None]()
        with self._bar("Decoding", recording) as bar:
            windows = self._transcribed_windows(recording)
            if self._seeks_sentences:
                windows = with_sentences_joined(windows)
            for window, found in windows:
                joiner.add(window, found.words)
                texts += [found.text] * bool(found.text and not self.transcriber.gives_words)
                languages[found.language] += len(found.text)
                had_more |= bool(found.alternatives)
                bar.update(int(window.end) - bar.n)
                if on_words:
                    on_words(joiner.take_settled())
        if had_more:
            _log.warning(
                "audio of over %g s is cut into windows, and gets no alternatives",
                self.longest_whole_seconds,
            )
        words, language = joiner.words(), max(languages, key=languages.__getitem__, default=None)
        text = join_words(texts or [word.word for word in words])
        return Transcript(text, words if with_words else (), language=language)

    def align(self, recording: Recording, text: str) -> Transcript | None:
        """Returns the word times of a known text, or None if the recording is too short for it."""
        if recording.seconds <= self.longest_whole_seconds:
            (found,) = self.transcriber.align(self.features_of_recording(recording), [text])
            if found or not self._bounded:
                return found
        self.transcriber.require_words()
        heard, most = (
            self.transcribe(recording, True),
            min(self.window_seconds, recording.seconds / 2),
        )
        # Dense speech can have more tokens than a BoundedTranscriber reads at once.
        for seconds in (most, most / 3) if self._bounded else (self.window_seconds,):
            if found := self._align_in_parts(recording, text, heard, seconds):
                return found
        return None

    def _align_in_parts(
        self, recording: Recording, text: str, heard: Transcript, most: float
    ) -> Transcript | None:
        language, rate = self.language or heard.language, recording.rate
        parts = alignment_cuts.parts(text, heard.words, recording.seconds, most, language)
        joiner, reader = WordJoiner(), AudioReader(recording)
        with self._bar("Aligning", recording) as bar:
            for start, end, part in parts:
                window = reader.window(round(start * rate), round(end * rate))
                if part:
                    features = self.features_of([window.samples], rate)
                    (found,) = self.transcriber.align(features, [part])
                    if not found:
                        return None
                    joiner.add(window, found.words)
                bar.update(int(window.end) - bar.n)
        return Transcript(clean(text), joiner.words(), language=heard.language)

    def _transcribed_windows(self, recording: Recording) -> Iterator[tuple[Window, Transcript]]:
        """Cuts a long recording, and yields each window with its words."""
        transcriber, rate = self.transcriber, recording.rate
        overlaps, at_pauses = transcriber.gives_words, transcriber.expects_utterances
        at_once = max(int(self.batch_seconds // self.window_seconds), 1)
        if self._seeks_sentences:
            windows = windowing.cut_at_longest_pauses(recording, self.window_seconds, overlaps)
        else:
            windows = windowing.cut(recording, self.window_seconds, overlaps, at_pauses)
        of_clips: Decode = functools.partial(self._decode, rate)
        if transcriber.is_guarded:
            of_clips = self._guard(rate).transcribe

        def decode(some: Sequence[Window], language: str | None) -> list[Transcript]:
            return of_clips([each.samples for each in some], True, language)

        if self._bounded:
            yield from in_steady_language(windows, rate, decode, at_once)
            return
        while some := list(itertools.islice(windows, at_once)):
            yield from zip(some, decode(some, None), strict=True)

    def _transcribe_clips(
        self, clips: Sequence[Samples], rate: int, with_words: bool
    ) -> list[Transcript]:
        if self.transcriber.is_guarded:
            return self._guard(rate).transcribe(clips, with_words)
        return self.transcriber.transcribe(self.features_of(clips, rate), with_words)

    def _guard(self, rate: int) -> Guard:
        return Guard(functools.partial(self._decode, rate), rate, bool(self._bounded))

    def _decode(
        self, rate: int, clips: Sequence[Samples], with_words: bool, language: str | None
    ) -> list[Transcript]:
        """Transcribes parts of a recording as one batch."""
        if not clips:
            return []
        features = self.features_of(clips, rate)
        if self._bounded:
            return self._bounded.transcribe_windows(features, with_words, language)
        return self.transcriber.transcribe(features, with_words)

    def _transcribed(
        self, corpus: Index, unusable: Mapping[int, str], with_words: bool, on_words: OnWords | None
    ) -> Iterator[list[Result]]:
        def of_batch(features: Padded, rows: Rows) -> Sequence[Transcript | None]:
            if not self.transcriber.is_guarded:
                return self.transcriber.transcribe(features, with_words)
            # The guard needs the samples themselves. Stored features go without it.
            some, found = corpus.take(rows), dict[int, Transcript]()
            rates = np.where(some.has(Kind.FEATURES), 0, some.sample_rates)
            for rate in np.unique(rates).tolist():
                own = np.flatnonzero(rates == rate).tolist()
                if rate:
                    clips = [_samples_of(recording_of(_audio.Clip.of(some, at))) for at in own]
                    answers = self._transcribe_clips(clips, rate, with_words)
                else:
                    every = rows_of(features)
                    stored = batch_for(self.extractor, [every[at] for at in own])
                    answers = self.transcriber.transcribe(stored, with_words)
                found.update(zip(own, answers, strict=True))
            return [found[at] for at in range(len(rows))]

        return self.answer_in_order(
            corpus,
            unusable,
            of_batch,
            lambda recording, row: self.transcribe(
                recording, with_words, functools.partial(on_words, row) if on_words else None
            ),
        )

    def answer_in_order(
        self,
        corpus: Index,
        unusable: Mapping[int, str],
        of_batch: Callable[[Padded, Rows], Sequence[Transcript | None]],
        of_recording: Callable[[Recording, int], Transcript | None],
    ) -> Iterator[list[Result]]:
        """Applies `of_batch` to the short utterances, and `of_recording` to each of the rest.

        A long recording is begun only when all the rows before it have been yielded.
        """
        found = {row: Result(row, problem=why) for row, why in unusable.items()}
        is_short, is_stored = (
            corpus.seconds <= self.longest_whole_seconds,
            corpus.has(Kind.FEATURES),
        )
        is_batched = is_short | is_stored if self._input else is_short & ~is_stored
        is_batched &= bool(self.batch_seconds)
        is_batched[list(unusable)] = False
        ready: list[Result] = []
        with contextlib.closing(self._batched(corpus, is_batched, of_batch)) as batched:
            for row in range(len(corpus)):
                if ready and row not in found:
                    yield ready
                    ready = []
                while is_batched[row] and row not in found:
                    found.update((each.row, each) for each in next(batched))
                ready.append(found.pop(row) if row in found else _alone(corpus, row, of_recording))
        if ready:
            yield ready

    def _batched(
        self,
        corpus: Index,
        is_batched: NDArray[np.bool_],
        of_batch: Callable[[Padded, Rows], Sequence[Transcript | None]],
    ) -> Generator[list[Result], None, None]:
        """Yields the results of each batch of these rows, in whatever order the input has them."""
        rows, lost = np.flatnonzero(is_batched), list[Result]()

        def on_lost(at: int, reason: str) -> None:
            lost.append(Result(int(rows[at]), problem=reason))

        for some, features in self._features_in_batches(corpus.take(rows), on_lost):
            answers = zip(rows[some].tolist(), of_batch(features, rows[some]), strict=True)
            yield [*lost, *itertools.starmap(_result, answers)]
            lost.clear()
        yield lost
        raise RunError(f"{type(self._input).__name__}.evaluation_batches left out some utterances")

    def _features_in_batches(self, corpus: Index, on_lost: OnLost) -> Iterator[tuple[Rows, Padded]]:
        """Without an input, a batch is of neighbours: an export spends nothing on padding."""
        if self._input:
            loaded = self._input.evaluation_batches(corpus, on_lost, False)
            yield from ((rows, batch.features) for rows, batch in loaded)
            return
        numbers = np.cumsum(corpus.seconds) // self.batch_seconds
        for rows in np.split(np.arange(len(corpus)), np.flatnonzero(np.diff(numbers)) + 1):
            clips = {}
            for row in rows.tolist():
                clip = _audio.Clip.of(corpus, row)
                try:
                    samples = _samples_of(recording_of(clip))
                    clips[row] = resample(samples, clip.sample_rate, self.extractor.sample_rate)
                except Unreadable as cause:
                    on_lost(row, f"cannot read {clip.path}: {cause}")
            if clips:
                features = self.features_of(list(clips.values()), self.extractor.sample_rate)
                yield np.array(list(clips)), features

    def _bar(self, doing: str, recording: Recording) -> Any:
        hidden = None if self.shows_progress else True
        return tqdm(None, doing, int(recording.seconds), leave=False, unit="s", disable=hidden)

    def features_of_recording(self, recording: Recording) -> Padded:
        """Returns the features of a whole recording, as a batch of one row."""
        return self.features_of([_samples_of(recording)], recording.rate)

    def features_of(self, clips: Sequence[Samples], rate: int) -> Padded:
        """Returns the features of clips that share a sample rate, as one batch."""
        resampled = [resample(each, rate, self.extractor.sample_rate) for each in clips]
        return self.extractor(batch_for(self.extractor, resampled))


def _alone(
    corpus: Index, row: int, of_recording: Callable[[Recording, int], Transcript | None]
) -> Result:
    clip = _audio.Clip.of(corpus, row)
    try:
        return _result(row, of_recording(recording_of(clip), row))
    except Unreadable as cause:
        return Result(row, problem=f"cannot read {clip.path}: {cause}")


def _samples_of(recording: Recording) -> Samples:
    return AudioReader(recording).window(0, recording.num_samples).samples


def _result(row: int, found: Transcript | None) -> Result:
    return Result(row, found) if found else Result(row, problem=TOO_SHORT)


def utterance_bar(doing: str, total: int) -> Any:
    """Returns a progress bar that shows only on a terminal, and then vanishes."""
    return tqdm(None, doing, total, leave=False, unit="utt", disable=None, delay=1)


def recording_of(clip: _audio.Clip) -> Recording:
    """Returns an utterance as a recording that is read a part at a time."""
    parts = functools.partial(_audio.read_in_parts, clip)
    return Recording(parts, clip.num_samples, clip.sample_rate)
