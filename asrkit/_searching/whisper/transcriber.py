"""Whisper's transcriber: it decodes windows, and again where the first text cannot be right."""

import copy
import dataclasses
import functools
import logging
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._decoding.guards import joined
from asrkit._decoding.windowing import shifted
from asrkit._searching.alignment import in_style_of
from asrkit._searching.search import Search
from asrkit._searching.whisper.no_speech import SpeechJudge
from asrkit._searching.whisper.repetition import StopLoops, first_copy, longest_repeat
from asrkit._searching.whisper.rules import log_sum
from asrkit._searching.whisper.searches import Hypothesis
from asrkit._searching.whisper.stretched_words import without_stretched_words
from asrkit._searching.whisper.tokens import END
from asrkit._searching.whisper.windows import Decoded, Request, WindowDecoder
from asrkit._text.languages import require_language, standard_code
from asrkit._text.transcripts import Transcript
from asrkit.core import (
    BoundedTranscriber,
    FeatureExtractor,
    Guidance,
    GuidedTranscriber,
    Padded,
    ScoringTranscriber,
    Vocabulary,
)
from asrkit.core._padded import rows_of, stacked
from asrkit.core._transcriber import TextScorer

_log = logging.getLogger(__name__)

Frames = NDArray[np.float32]

_TEMPERATURES = (0, 0.2, 0.4, 0.6, 0.8, 1)  # The first differs from the plain pass by timestamps.
_LEAST_LOG_PROB = -1  # For a sample to replace a loop: the mean of its tokens.
_DIVIDED_SECONDS = 10  # A window this long that repeats itself is decoded again in halves.
_LEAST_DIVIDED_SECONDS = 2  # And any over this that runs out of tokens.
_PAUSE_FRAMES = 20
_LANGUAGE_ODDS = 10  # Another language must be this much likelier than the expected one,
_SHORT_TOKENS, _SURE_IF_SHORT, _SURE = 10, 0.9, 0.5  # and have this probability.


class _Job(NamedTuple):
    """What is asked of every window in one call."""

    with_words: bool
    expected: str | None  # The language of the audio around it, in the model's own code.
    may_divide: bool


class WhisperTranscriber(BoundedTranscriber, ScoringTranscriber, GuidedTranscriber):
    """Decodes each row as a window. Its guards drop text that is not of speech, and undo loops."""

    gives_words = expects_utterances = True

    def __init__(
        self,
        decoder: WindowDecoder,
        search: Search.Params,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
    ) -> None:
        self._decoder, self._language, self._task = decoder, vocabulary.language, search.task
        decoder.check(self._language, self._task)
        self._prompt = decoder.prompt_ids(search.prompt) if search.prompt else []
        self.network, self._vocabulary, self._search = decoder.network, vocabulary, search
        self.takes_prompt = bool(decoder.tokens.p.previous)
        self._judge, self._extractor = SpeechJudge(decoder, vocabulary, extractor), extractor
        self.is_greedy, self.is_guarded = decoder.is_greedy, search.guards is not False
        self.max_seconds = decoder.window_seconds
        self.window_seconds = search.window_seconds or self.max_seconds
        self._max_frames = round(self.max_seconds / extractor.frame_seconds)
        if self.window_seconds > self.max_seconds:
            _log.warning("this model's windows are at most %g s long", self.max_seconds)

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        return self._transcribe(rows_of(features), _Job(with_words, None, self.is_guarded))

    def transcribe_windows(
        self, features: Padded, with_words: bool, language: str | None
    ) -> list[Transcript]:
        tokens = self._decoder.tokens
        expected = tokens.code_of(language) if language and tokens.languages else None
        return self._transcribe(rows_of(features), _Job(with_words, expected, True))

    def with_guidance(self, guidance: Guidance) -> "WhisperTranscriber":
        other = copy.copy(self)
        if guidance.language:
            require_language(guidance.language, self._language, self._vocabulary.known_languages)
            other._language = guidance.language
        if guidance.translate:
            other._task = "translate"
        self._decoder.check(other._language, other._task)
        if guidance.prompt:
            other._prompt = self._decoder.prompt_ids(guidance.prompt)
        if guidance.hotwords:
            other._decoder = self._decoder.favouring(self._search, guidance.hotwords)
            other.is_greedy = False
        return other

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        found = []
        for row, text in zip(rows_of(features), texts, strict=True):
            if len(row) > self._max_frames:
                raise UserError(f"Whisper aligns at most {self.max_seconds:g} s of stored features")
            (window,) = self._decoder.encode(stacked([row]))
            aligned = self._decoder.align(window, text, self._language)
            found.append(aligned and without_stretched_words(aligned))
        return found

    def transcribe_and_score(self, features: Padded) -> list[tuple[Transcript, TextScorer | None]]:
        kept: dict[int, Request] = {}
        found = self._transcribe(rows_of(features), _Job(True, None, self.is_guarded), kept)
        return [
            (each, functools.partial(self._score, kept[at], each.text) if at in kept else None)
            for at, each in enumerate(found)
        ]

    def _score(self, request: Request, heard: str, text: str) -> float:
        styled = self._vocabulary.normalize(in_style_of(heard, text, self._language))
        ids = [*self._vocabulary.encode(styled), END]
        if len(ids) > self._decoder.max_text_tokens:
            return -math.inf
        logits = self._decoder.read(request.window, ids, request.language, "transcribe")[1:]
        return float(sum(row[id] - log_sum(row) for row, id in zip(logits, ids, strict=True)))

    def _transcribe(
        self, rows: Sequence[Frames], job: _Job, kept: dict[int, Request] | None = None
    ) -> list[Transcript]:
        """Also puts each row that fits a window in `kept`, with the language that was found."""
        found: dict[int, Transcript] = {}
        fitting = [at for at, row in enumerate(rows) if len(row) <= self._max_frames]
        for first in range(0, len(fitting), size := self._decoder.batch_windows):
            some = fitting[first : first + size]
            requests = [self._request(rows[at]) for at in some]
            answers = self._decode(requests, job)
            for at, request, decoded in zip(some, requests, answers, strict=True):
                found[at] = self._settled(rows[at], request, decoded, job)
                if kept is not None:
                    kept[at] = request._replace(language=decoded.language)
        return [found.get(at) or self._in_halves(row, job) for at, row in enumerate(rows)]

    def _request(self, row: Frames) -> Request:
        (window,) = self._decoder.encode(stacked([row]))
        # A long window's repeat is settled in halves, so there is no need to hear it out.
        room = window.seconds if window.seconds < _DIVIDED_SECONDS else 0
        rules = [StopLoops(self._decoder.tokens, room)] * self.is_guarded
        return Request(window, self._language, self._task, self._prompt, rules=rules)

    def _decode(self, requests: list[Request], job: _Job) -> list[Decoded]:
        """Decodes windows, and again in the expected language those not clearly in another."""
        found = self._decoder.decode(requests)
        if self._language or not job.expected:
            return found
        others = [at for at, each in enumerate(found) if each.language != job.expected]
        windows, unsure = [requests[at].window for at in others], []
        for at, chances in zip(others, self._decoder.detect_languages(windows), strict=True):
            least = _SURE if len(found[at].hypotheses[0].ids) >= _SHORT_TOKENS else _SURE_IF_SHORT
            if max(chances.values()) < max(least, _LANGUAGE_ODDS * chances[job.expected]):
                unsure.append(at)
        again = [requests[at]._replace(language=job.expected) for at in unsure]
        for at, each in zip(unsure, self._decoder.decode(again), strict=True):
            found[at] = each
        return found

    def _settled(self, row: Frames, request: Request, decoded: Decoded, job: _Job) -> Transcript:
        """Returns a window's transcript, from its first decoding unless that cannot be right."""
        best, seconds = decoded.hypotheses[0], request.window.seconds
        ids = self._decoder.tokens.text_ids(best.ids)
        repeat = longest_repeat(ids) if self.is_guarded else None
        once = _without_repeats(ids) if repeat else ids
        if self.is_guarded and not (once and self._judge.is_speech(request, decoded, once)):
            return Transcript("")

        is_loop = bool(repeat) and self._is_loop(best, seconds)
        if (repeat and seconds >= _DIVIDED_SECONDS) or not (best.ended or is_loop):
            if job.may_divide and seconds >= _LEAST_DIVIDED_SECONDS:
                return self._in_halves(row, job._replace(expected=decoded.language))
            if not best.ended:
                _log.warning("the text of %g s of audio was cut at the limit of tokens", seconds)
        if is_loop:
            better = self._fallback(row, request._replace(language=decoded.language))
            decoded = decoded._replace(hypotheses=[better or best._replace(ids=once)])
        return self._transcript(request, decoded, job.with_words)

    def _is_loop(self, found: Hypothesis, seconds: float) -> bool:
        """Returns whether a text has a repeat that never ends, or is too long for its audio."""
        repeat = longest_repeat(self._decoder.tokens.text_ids(found.ids))
        return repeat is not None and not (found.ended and repeat.can_be_said_in(seconds))

    def _fallback(self, row: Frames, request: Request) -> Hypothesis | None:
        """Returns the likely text without a loop that the lowest temperature gives, if any."""
        for temperature in _TEMPERATURES:
            seed = zlib.crc32(f"{len(row)} {temperature}".encode())
            attempt = request._replace(timestamps=True, temperature=temperature, seed=seed)
            found = self._decoder.decode([attempt])[0].hypotheses[0]
            is_whole = found.ended and self._decoder.tokens.text_ids(found.ids)
            is_likely = found.mean_log_prob >= _LEAST_LOG_PROB
            if is_whole and is_likely and not self._is_loop(found, request.window.seconds):
                return found
        return None

    def _in_halves(self, row: Frames, job: _Job) -> Transcript:
        """Cuts a row at a quiet moment, and transcribes each side."""
        cut = _quiet_middle(self._extractor.loudness(row))
        halves = self._transcribe([row[:cut], row[cut:]], job._replace(with_words=True))
        offset = cut * self._extractor.frame_seconds
        later = tuple(shifted(word, offset) for word in halves[1].words)
        whole = joined([halves[0], dataclasses.replace(halves[1], words=later)])
        return whole if job.with_words else dataclasses.replace(whole, words=())

    def _transcript(self, request: Request, decoded: Decoded, with_words: bool) -> Transcript:
        decoder, (best, *others), code = self._decoder, decoded.hypotheses, decoded.language
        words = decoder.words(request.window, best.ids, code, self._task) if with_words else ()
        rest = tuple(Transcript(decoder.text(each.ids), (), each.score) for each in others)
        language = code and standard_code(code)
        found = Transcript(decoder.text(best.ids), words, best.score, rest, language)
        return decoder.respelled(without_stretched_words(found))


def _quiet_middle(loudness: NDArray[np.float32]) -> int:
    """Returns the quietest frame of the quietest stretch in the middle third."""
    third = len(loudness) // 3
    middle, span = loudness[third : 2 * third], min(_PAUSE_FRAMES, third)
    first = int(np.convolve(middle, np.ones(span), "valid").argmin())
    return third + first + int(middle[first : first + span].argmin())


def _without_repeats(ids: list[int]) -> list[int]:
    while repeat := longest_repeat(ids):
        ids = [ids[at] for at in first_copy(repeat, len(ids))]
    return ids
