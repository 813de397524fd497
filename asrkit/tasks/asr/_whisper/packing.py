"""Whisper's training windows: utterances end to end, under the tokens that a search would read."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.whisper.tokens import TIMESTAMP_SECONDS
from asrkit.core import Example, FeatureExtractor, Packer
from asrkit.hyperparams import Configurable, Define
from asrkit.inputs import LanguageColumn
from asrkit.tasks._non_speech import non_speech
from asrkit.tasks.asr._whisper.head import WhisperHead

FIRST_TARGET = ":first_target"
"""The column that has the place, in a window's labels, of the first token that is learned."""

_MARGIN_SECONDS = 0.25, 0.45  # The least and the most silence that trimming leaves.
_QUIET_DECIBELS = 30  # Below the loudest speech.
_SMOOTHED_FRAMES = 5
_MOST_SPECIAL = 4  # Tokens before the text.


class WhisperPacking(Configurable, Packer):
    """Trains Whisper on full windows, with and without timestamps, and on some without speech."""

    class Params(Configurable.Params):
        joins: bool = Define(True, "Put several utterances in a window. False gives each its own.")
        trims: bool = Define(True, "Shorten the silence around each utterance that is joined.")
        timestamp_share: float = Define(
            0.3, "The share of the windows whose text has timestamps.", at_least=0, at_most=1
        )
        noise_share: float = Define(
            0.05,
            "For each window of speech, how many are added of synthetic noise, without text.",
            at_least=0,
            at_most=1,
        )
        language_column: str | None = Define(
            None, "A LanguageColumn in input.columns. None takes input.language, or the head's."
        )

    p: Params

    def __init__(
        self,
        p: Params,
        head: WhisperHead,
        window_frames: int,
        extractor: FeatureExtractor,
        language: str | None,
    ) -> None:
        self.p, self._tokens, self._extractor = p, head.tokens, extractor
        self.window_frames, self.window_tokens = window_frames, head.p.max_tokens
        self._task, languages = head.p.task or "transcribe", head.tokens.languages
        self._languages = {LanguageColumn.number_of(code): id for code, id in languages.items()}
        self._language = None
        if languages and not p.language_column:
            if not (language := language or head.language):
                raise UserError("task.packing needs input.language, or its language_column")
            self._language = languages[head.tokens.code_of(language)]

    def pack(self, utterances: Sequence[Example], random: np.random.RandomState) -> list[Example]:
        def kind(each: Example) -> list[Any]:
            return list(each.columns.values())

        windows = []
        for _, same in itertools.groupby(sorted(utterances, key=kind), kind):
            clips = [self._clip(each, random) for each in same]
            windows += [self._window(each, random) for each in self._filled(clips, random)]
        for columns in [each.columns for each in windows]:
            if random.random_sample() < self.p.noise_share:
                windows.append(self._without_speech(columns, random))
        return windows

    def costliest(self, columns: Mapping[str, Any]) -> Example:
        features = np.zeros([self.window_frames, self._extractor.feature_dim], np.float32)
        return _example(features, [self._tokens.p.start] * self.window_tokens, columns, 1)

    def _clip(self, utterance: Example, random: np.random.RandomState) -> "_Clip":
        features, (start, end) = utterance.features, self._speech_in(utterance.features)
        if self.p.joins and self.p.trims:
            before, after = random.uniform(*_MARGIN_SECONDS, 2) / self._extractor.frame_seconds
            first = max(start - int(before), 0)
            features, start, end = features[first : end + int(after)], start - first, end - first
        return _Clip(utterance._replace(features=features), start, end)

    def _speech_in(self, features: NDArray[np.float32]) -> tuple[int, int]:
        """Returns the frames at which an utterance's speech starts and ends, by their loudness."""
        if len(features) <= _SMOOTHED_FRAMES:
            return 0, len(features)
        even = np.full(_SMOOTHED_FRAMES, 1 / _SMOOTHED_FRAMES)
        levels = np.convolve(self._extractor.loudness(features), even, "valid")
        floor, peak = np.quantile(levels, [0.1, 0.98])
        loud = np.flatnonzero(levels >= max(peak - _QUIET_DECIBELS, floor + (peak - floor) / 3))
        return int(loud[0]), int(loud[-1]) + _SMOOTHED_FRAMES

    def _filled(
        self, clips: list["_Clip"], random: np.random.RandomState
    ) -> Iterator[list["_Clip"]]:
        """Puts each clip, the longest first, in the first window with room, and shuffles each."""
        room = np.tile([self.window_frames, self.window_tokens - _MOST_SPECIAL], [len(clips), 1])
        windows: list[list[_Clip]] = [[] for _ in clips]
        for number, clip in enumerate(sorted(clips, key=lambda x: -len(x.utterance.features))):
            size = len(clip.utterance.features), len(clip.utterance.labels) + 2
            fits = np.all(room >= size, 1) & self.p.joins
            place = int(np.argmax(fits[:number])) if fits[:number].any() else number
            windows[place].append(clip)
            room[place] -= size
        for window in filter(None, windows):
            yield [window[at] for at in random.permutation(len(window))]

    def _window(self, clips: list["_Clip"], random: np.random.RandomState) -> Example:
        columns, text = clips[0].utterance.columns, [x for c in clips for x in c.utterance.labels]
        is_timed = self._tokens.has_timestamps and random.random_sample() < self.p.timestamp_share
        opening = self._opening(columns, is_timed)
        if (
            is_timed
            and len(opening) + len(timed := self._with_timestamps(clips)) <= self.window_tokens
        ):
            text = timed
        else:
            opening = self._opening(columns, False)
        features = np.concatenate([each.utterance.features for each in clips])
        # With several languages, it learns to tell them apart. With one, it is left as it was.
        first = 1 if self.p.language_column and self._languages else len(opening)
        return _example(features, opening + text, columns, first)

    def _with_timestamps(self, clips: list["_Clip"]) -> list[int]:
        """Returns each utterance's text as a segment, between the times of its speech."""
        ids, offset, stamps = [], 0, self._tokens.timestamps
        for utterance, *frames in clips:
            seconds = (offset + np.array(frames)) * self._extractor.frame_seconds
            start, end = np.minimum(np.rint(seconds / TIMESTAMP_SECONDS), len(stamps) - 1)
            if utterance.labels:
                ids += [stamps[int(start)], *utterance.labels, stamps[int(end)]]
            offset += len(utterance.features)
        return ids

    def _without_speech(self, columns: Mapping[str, Any], random: np.random.RandomState) -> Example:
        """Returns a window of noise, under which the model is to say so, or to end at once."""
        seconds = self.window_frames * self._extractor.frame_seconds
        features = non_speech(self._extractor, seconds, random)[: self.window_frames]
        if (no_speech := self._tokens.p.no_speech) and random.random_sample() < 0.5:
            return _example(features, [self._tokens.p.start, no_speech], columns, 1)
        return _example(features, opening := self._opening(columns, False), columns, len(opening))

    def _opening(self, columns: Mapping[str, Any], is_timed: bool) -> list[int]:
        name = self.p.language_column
        language = self._languages.get(columns.get(name, -1)) if name else self._language
        if self._languages and language is None:
            raise UserError(
                f"task.packing.language_column needs input.columns.{name} to be a "
                "LanguageColumn, whose `known` has only codes of the head's tokens.languages"
            )
        rest = self._tokens.after_language(self._task, is_timed)
        return [self._tokens.p.start, *([language] if language else []), *rest]


class _Clip(NamedTuple):
    """An utterance, and the frames at which its speech starts and ends."""

    utterance: Example
    start: int
    end: int


def _example(
    features: NDArray[np.float32], ids: list[int], columns: Mapping[str, Any], first_target: int
) -> Example:
    return Example(features, ids, {**columns, FIRST_TARGET: np.int32(first_target)})
