"""A training set of a user's own transcripts, and of a teacher's for the audio that has none."""

import bisect
import collections
import itertools
import logging
import os
from collections.abc import Iterator

import numpy as np
import regex

from asrkit._base.errors import UserError
from asrkit._base.remote import SCHEME
from asrkit._decoding.restyling import Lacks, Restyler
from asrkit._text.readings import readings
from asrkit.corpus import Corpus, DataOptions, Index, NotPresent
from asrkit.corpus._dataset import index_of
from asrkit.corpus._index import lacks_text
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)

_DIGIT = regex.compile(r"\d")
_LEAST_OVERLAP_SECONDS = 0.5  # Two segments may both have the pause between them.
_STYLE_SAMPLE = 2000


class TeacherLabels(Corpus):
    """A corpus, with the segments that `asrkit label` made of audio that it has no transcript for.

    None of the teacher's segments is used that overlaps a transcript of the corpus, in any split.
    """

    class Params(Corpus.Params):
        labels: str | None = Define(
            None, "The manifest from `asrkit label`. None means that --data_dir is that manifest."
        )
        take_style: bool = Define(
            False,
            "Give the corpus's own transcripts the teacher's case and punctuation, where they lack "
            "them. The teacher must have labelled their audio too.",
        )

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        own = super().build_index(data)
        if self.p.labels is None:
            return own
        teacher = index_of(Corpus.Params(path=self.p.labels), data)
        has_text = ~np.array([lacks_text(each) for each in own.problems])
        heard = _Timeline(teacher)
        covered = [heard.rows_within(own, row) for row in range(len(own))]
        taken = set(itertools.chain(*itertools.compress(covered, has_text)))
        for held_out in self._held_out(data):
            taken.update(*(heard.rows_within(held_out, row) for row in range(len(held_out))))
        if self.p.take_style:
            own = _restyled(
                own, [" ".join(teacher.texts.take(np.array(x, int))) for x in covered], teacher
            )
        # A row with neither kind of label stays, and is reported as any bad row is.
        own = own.take(has_text | ~np.array(list(map(bool, covered))))
        rest = teacher.take(teacher.rows_except(taken))
        if has_text.any() and not any(map(_DIGIT.search, own.texts)):
            rest = _with_numbers_spelled(rest)
        _log.info(
            "%.2f hours have transcripts of their own, and %.2f more have the teacher's",
            *(each.seconds.sum() / 3600 for each in (own, rest)),
        )
        return Index.concatenate([own, rest])

    def _held_out(self, data: DataOptions) -> Iterator[Index]:
        for split in ("dev", "test") if self.p.path is None else ():
            try:
                yield index_of(Corpus.Params().Set(split=split), data)
            except NotPresent:
                continue


class _Timeline:
    """The teacher's segments, by the file that they are in."""

    def __init__(self, segments: Index) -> None:
        self._by_file = collections.defaultdict[str, list[tuple[float, float, int, int]]](list)
        for row in range(len(segments)):
            file, start, end, channel = _place(segments, row)
            self._by_file[file].append((start, end, channel, row))
        for each in self._by_file.values():
            each.sort()
        self._longest = float(segments.seconds.max())

    def rows_within(self, corpus: Index, row: int) -> list[int]:
        """Returns the segments that share audio with a row of another corpus, in order of time."""
        file, start, end, channel = _place(corpus, row)
        segments = self._by_file.get(file, [])
        low, high = (bisect.bisect(segments, (x,)) for x in (start - self._longest, end))
        return [
            other
            for first, last, own_channel, other in segments[low:high]
            if min(end, last) - max(start, first)
            >= min(_LEAST_OVERLAP_SECONDS, (last - first) / 2, (end - start) / 2)
            and (channel == own_channel or min(channel, own_channel) < 0)
        ]


def _place(corpus: Index, row: int) -> tuple[str, float, float, int]:
    """Returns a row's file, its start and end there in seconds, and its channel or -1."""
    if corpus.records[row] >= 0:
        raise UserError(
            f"{corpus.paths[row]} is a shard, whose rows cannot be matched with the "
            "teacher's. Give --data_dir the corpus as audio files."
        )
    path, rate = corpus.paths[row], corpus.sample_rates[row]
    start = max(corpus.starts[row], 0) / rate
    end = start + corpus.num_samples[row] / rate
    return path if SCHEME.match(path) else os.path.realpath(path), start, end, corpus.channels[row]


def _language_of(teacher: Index) -> str | None:
    if "language" not in teacher.extra_names():
        return None
    return collections.Counter(teacher.extra("language")).most_common(1)[0][0] or None


def _restyled(own: Index, heard: list[str], teacher: Index) -> Index:
    """Returns a corpus with the case and punctuation of what the teacher `heard` in each row."""
    written = [row for row, text in enumerate(own.texts) if text]
    lacks = Lacks.of(own.texts[row] for row in written[:: len(written) // _STYLE_SAMPLE + 1])
    if not any(lacks):
        return own
    if 2 * sum(bool(heard[row]) for row in written) < len(written):
        raise UserError(
            "train.data.take_style needs the teacher's labels for the transcribed audio too. Give "
            "`asrkit label` that corpus as one more input."
        )
    restyler = Restyler(teacher.texts, _language_of(teacher))
    return own.with_texts(
        None if lacks_text(problem) else restyler.restyle(text, theirs, lacks)
        for text, theirs, problem in zip(own.texts, heard, own.problems, strict=True)
    )


def _with_numbers_spelled(teacher: Index) -> Index:
    """Writes the teacher's numbers in words, as the user's own transcripts do."""
    language = _language_of(teacher)

    def spelled(word: str) -> str:
        ways = readings(word, language) if _DIGIT.search(word) else []
        return regex.sub(r" (?=\p{Terminal_Punctuation})", "", ways[0]) if ways else word

    return teacher.with_texts(
        None if lacks_text(problem) else " ".join(map(spelled, text.split()))
        for text, problem in zip(teacher.texts, teacher.problems, strict=True)
    )
