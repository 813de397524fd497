"""Writes each utterance's result as soon as it and those before it are ready."""

import contextlib
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from asrkit._text.output_formats import SUBTITLES, Place, Printer
from asrkit._text.transcripts import Transcript, Word
from asrkit.cli._output import Mark, Output
from asrkit.cli._process import StopSignals
from asrkit.cli._utterances import Utterances
from asrkit.corpus import Index
from asrkit.corpus._audio import Clip
from asrkit.corpus._salvage import silence_warning

if TYPE_CHECKING:
    from asrkit._decoding.audio_decoder import OnWords, Result

_log = logging.getLogger(__name__)

_MOST_NAMED = 5  # Of the utterances that are too quiet. A corpus may have thousands.

Answer = Callable[[Index, "OnWords"], Iterable[Sequence["Result"]]]


class ResultWriter:
    """Answers corpora in turn. A signal never cuts a line short.

    An unreadable utterance keeps its line, with no text, so that lines still match inputs.
    """

    def __init__(
        self, output: Output, format: str, signals: StopSignals, bar: tqdm, uses_texts: bool
    ) -> None:
        self._output, self._format, self._signals, self._bar = output, format, signals, bar
        self._printer, self._uses_texts = Printer(format, output.write, output.position), uses_texts
        self._status = self._num_quiet = 0

    def write(self, utterances: Utterances, answer: Answer) -> None:
        """Answers those of the utterances that the output does not have already."""
        corpus, first = utterances.corpus, self._skip_earlier(utterances)

        def on_words(row: int, words: Sequence[Word]) -> None:
            with self._signals.deferred():
                self._printer.print_early(words, utterances.place(first + row))
                self._output.mark(self._mark(corpus, first + row, ""), is_finished=False)
                self._output.flush()

        if first == len(corpus):
            return
        rest = corpus.take(np.arange(first, len(corpus))) if first else corpus
        for ready in answer(rest, on_words):
            with self._signals.deferred():
                for row, transcript, problem in ready:
                    place = utterances.place(first + row)
                    self._print(rest, row, transcript, place)
                    is_held = place.has_more_channels and self._format in SUBTITLES
                    self._output.mark(self._mark(rest, row, problem), is_finished=not is_held)
                self._output.flush()
                for row, _, problem in ready:
                    self._report(utterances, first + row, problem)
            for row, transcript, problem in ready:
                if not (problem or transcript.text or self._uses_texts):
                    self._explain_empty(rest, row)

    def finish(self) -> int:
        """Ends the output, and returns the command's exit status."""
        with self._signals.deferred():
            self._output.finish()
        if (more := self._num_quiet - _MOST_NAMED) > 0:
            _log.warning("%s more empty transcripts are of silent or very quiet audio", f"{more:,}")
        return self._status

    def _print(self, corpus: Index, row: int, transcript: Transcript, place: Place) -> None:
        seconds = float(corpus.num_samples[row] / corpus.sample_rates[row])
        self._printer.print(corpus.ids[row], transcript, seconds, place)

    def _explain_empty(self, corpus: Index, row: int) -> None:
        if warning := silence_warning(Clip.of(corpus, row)):
            self._num_quiet += 1
            if self._num_quiet <= _MOST_NAMED:
                _log.warning("%s: %s", corpus.ids[row], warning)

    def _skip_earlier(self, utterances: Utterances) -> int:
        """Returns the number of utterances that an earlier command has written."""
        corpus = utterances.corpus
        for row, id in enumerate(corpus.ids):
            if not (mark := self._output.earlier(id, self._digest(corpus, row))):
                return row
            problem = mark.problem and f"when its empty result was written: {mark.problem}"
            self._report(utterances, row, problem or corpus.problems[row])
        return len(corpus)

    def _report(self, utterances: Utterances, row: int, problem: str) -> None:
        id = utterances.corpus.ids[row]
        self._bar.update(not utterances.place(row).has_more_channels)
        if problem:
            tqdm.write(f"error: {id}: {problem}", file=sys.stderr)
            self._status = 2
        elif warning := utterances.warning(row):
            _log.warning("%s: %s", id, warning)

    def _mark(self, corpus: Index, row: int, problem: str) -> Mark:
        digest = None if problem else self._digest(corpus, row)
        return Mark(corpus.ids[row], digest, problem, self._printer.position)

    def _digest(self, corpus: Index, row: int) -> int:
        """Returns a checksum of where a row's audio is, and of its length and its file's time."""
        path, modified = corpus.paths[row], 0
        with contextlib.suppress(OSError, ValueError):  # A URL goes by its name alone.
            path, modified = os.path.abspath(path), int(os.stat(path).st_mtime)
        columns = (corpus.records, corpus.starts, corpus.num_samples, corpus.channels)
        numbers, text = [int(each[row]) for each in columns], corpus.texts[row] * self._uses_texts
        return zlib.crc32(ascii((path, modified, numbers, text)).encode())
