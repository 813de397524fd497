"""Which utterances a model has a loss for, and the reason for each of the rest."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit._text.tags import NOT_SCORED, is_not_scored
from asrkit.core import Task
from asrkit.core._vocabulary import UNKNOWN
from asrkit.corpus._index import LONGEST_SECONDS, Index, Kind
from asrkit.inputs._pipeline import Pipeline

_log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 50_000


class Selection(NamedTuple):
    """What `select` finds out about a corpus."""

    unusable: dict[int, str]  # The rows that are left out, with the reasons.
    token_counts: NDArray[np.int32]  # Of every row, or zeros without a task.


def select(pipeline: Pipeline, corpus: Index, task: Task | None, training: bool) -> Selection:
    """Finds the rows that cannot be decoded or, given a task, that have no loss."""
    reasons: dict[int, str] = {}
    counts, unknown = np.zeros(len(corpus), np.int32), 0
    for rows, some in in_parts(corpus, "Checking lengths"):
        part = _Checks(pipeline, some, training)
        part.check_longest(has_loss=task is not None)
        if task is not None:
            counts[rows], ids = part.check_labels(task)
            part.reasons = pipeline.columns.problems(some) | part.reasons
            unknown += int(np.sum(ids == UNKNOWN))
        reasons |= {int(rows[row]): reason for row, reason in part.reasons.items()}
    if training and (unknown or pipeline.p.drop_unknown):
        share = unknown / max(counts.sum(dtype=np.int64), 1)
        _log.info("%.3f%% of the training set's tokens are unknown", 100 * share)
    problems = corpus.known_problems() if pipeline.p.tokenizer else corpus.unreadable_rows()
    return Selection(dict(sorted((reasons | problems).items())), counts)


def in_parts(corpus: Index, doing: str) -> Iterator[tuple[NDArray[np.int64], Index]]:
    """Yields a corpus some rows at a time, with their numbers, under a progress bar."""
    firsts = range(0, len(corpus), _ROWS_AT_ONCE)
    for first in tqdm(firsts, doing, leave=False, disable=None, delay=1):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(corpus)))
        yield rows, corpus.take(rows)


class _Checks:
    """Collects the reasons against some rows, the first for each.

    Length is judged at the slowest speed, and shortness at the fastest.
    """

    def __init__(self, pipeline: Pipeline, corpus: Index, training: bool) -> None:
        self._pipeline, self._p = pipeline, pipeline.p
        self._corpus, self._training = corpus, training
        self._lengths = pipeline.lengths(corpus, pipeline.p.speeds if training else (1.0,))
        self._unit = "samples" if pipeline.frontend.hop_samples == 1 else "frames"
        self.reasons: dict[int, str] = {}

    def _reject(self, where: NDArray[np.bool_], reason: Callable[[int], str]) -> None:
        for row in np.flatnonzero(where).tolist():
            self.reasons.setdefault(row, reason(row))

    def check_longest(self, has_loss: bool) -> None:
        """Rejects the rows that are too long."""
        p, longest = self._p, self._lengths.max(axis=0)
        whole = self._corpus.seconds  # Before any crop. To be decoded, audio is cut into windows.
        self._reject(
            (whole > LONGEST_SECONDS) & (self._corpus.has(Kind.FEATURES) | has_loss),
            lambda row: f"too long: {whole[row]:.2f} s, and the limit is {LONGEST_SECONDS:g} s",
        )
        limits = {"input.max_seconds": p.max_seconds if has_loss else math.inf}
        if self._training and not p.bucket_upper_bound:
            limits["input.batch_seconds"] = p.batch_seconds
        name, seconds = (
            min(limits, key=limits.__getitem__),
            longest / self._pipeline.frontend.sample_rate,
        )
        self._reject(
            longest > self._pipeline.samples(limits[name]),
            lambda row: f"too long: {seconds[row]:.2f} s, and {name} is {limits[name]:g} s",
        )
        if self._training and p.bucket_upper_bound:
            frames, most = self._pipeline.frames(self._corpus, longest), p.bucket_upper_bound[-1]
            self._reject(
                frames > most,
                lambda row: (
                    f"too long: {frames[row]} {self._unit}, and the last bucket holds {most}"
                ),
            )

    def check_labels(self, task: Task) -> tuple[NDArray[Any], NDArray[Any]]:
        """Rejects rows by their transcripts. Returns each one's number of tokens, and all ids."""
        texts = self._pipeline.reference_texts(self._corpus)
        labels = self._pipeline.encode_texts(texts)
        counts, ids = labels.row_lengths().numpy(), labels.flat_values.numpy()
        frames = self._pipeline.frames(self._corpus, self._lengths.min(axis=0))
        self._reject(
            ~task.can_learn(frames, labels),
            lambda row: f"too short: {frames[row]} {self._unit} for {counts[row]} tokens",
        )
        if self._p.text and self._p.text.revision > 1:  # Older runs keep the rows that they had.
            self._reject(
                np.fromiter(map(is_not_scored, self._corpus.texts), np.bool_),
                lambda _: f"it has no transcript, but says {NOT_SCORED}",
            )
        if self._training:
            self._check_ranges(np.fromiter(map(len, texts), np.int64))
        if self._training and self._p.drop_unknown:
            rows = np.searchsorted(np.cumsum(counts), np.flatnonzero(ids == UNKNOWN), "right")
            self._reject(
                np.bincount(rows, minlength=len(texts)) > 0,
                lambda _: "it has an unknown token, and input.drop_unknown is set",
            )
        return counts, ids

    def _check_ranges(self, characters: NDArray[np.int64]) -> None:
        p, seconds = self._p, self._corpus.seconds
        self._reject(
            seconds < p.min_seconds,
            lambda row: (
                f"too short: {seconds[row]:.2f} s, and input.min_seconds is {p.min_seconds:g} s"
            ),
        )
        for key, outside in {
            "min_characters": characters < p.min_characters,
            "max_characters": characters
            > (np.inf if p.max_characters is None else p.max_characters),
        }.items():
            rule = f"input.{key} is {p.Get(key)}"
            for row in np.flatnonzero(outside).tolist():
                self.reasons.setdefault(row, f"it has {characters[row]} characters, and {rule}")
