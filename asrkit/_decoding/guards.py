"""Checks a model's words against voice activity: for speech that it skipped, and text it made up.

The detector only raises doubts, unless it hears nothing at all. The model settles each one, by
listening again to that stretch alone.
"""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Protocol

from asrkit._decoding.voice_activity import VoiceActivity
from asrkit._decoding.windowing import Samples, cut_in_pieces, quietest_sample, shifted
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import join_words

_TRIMMED_SECONDS, _MARGIN_SECONDS = 3, 0.5  # A voiceless edge this long is cut down to the margin.
_CHECKED_SECONDS = 10  # A shorter clip needs word times only if it has too little text.
_LEAST_BYTES_PER_SECOND = 8  # Of voice. Read English has about 18.
_SKIPPED_SECONDS = 1.2  # Of likely speech between two words.
_LONGEST_WORD_SECONDS = 1.5  # A longer one has been stretched over something else.
_LEAST_GAIN = 2  # Words, and half of those in the gaps, for a second decoding to count.
_REACH_SECONDS = 0.6  # How far a cut may move, to a quiet moment.
_PIECE_SECONDS = 10  # A long window with no words is tried again in pieces of this length.
_APART_SECONDS, _MOST_APART_WORDS = 1, 10  # A few words that stand apart may be invented.
_LEAST_CONFIDENCE = 0.5
_MOST_STRAY_WORDS, _STRAY_WORD_SECONDS, _LEAST_STRAY_CONFIDENCE = 4, 0.8, 0.2


class Decode(Protocol):
    """Transcribes clips. `language` is the one that they are probably in."""

    def __call__(
        self, clips: Sequence[Samples], with_words: bool, language: str | None, /
    ) -> list[Transcript]: ...


class Guard:
    """Transcribes clips at one sample rate, and mends what the detector casts doubt on."""

    def __init__(self, decode: Decode, rate: int, knows_noise: bool = True) -> None:
        """Unless the model `knows_noise`, its confidence must tell a word from a bark."""
        self._decode, self._rate = decode if knows_noise else _without_strays(decode, rate), rate

    def transcribe(
        self, clips: Sequence[Samples], with_words: bool, language: str | None = None
    ) -> list[Transcript]:
        """Returns each clip's transcript, whose text does not depend on `with_words`."""
        voiced = {row: part for row, clip in enumerate(clips) if (part := self._trimmed(clip))}
        is_timed = {row: voice.seconds >= _CHECKED_SECONDS for row, (_, _, voice) in voiced.items()}
        found = [Transcript("")] * len(clips)
        for needs_words in (False, True):
            rows = [row for row in voiced if (with_words or is_timed[row]) == needs_words]
            some = [voiced[row][1] for row in rows]
            for row, each in zip(rows, self._decode(some, needs_words, language), strict=True):
                found[row] = each

        for row, (start, clip, voice) in voiced.items():
            each = found[row]
            if is_timed[row] or _has_too_little(each.text, voice):
                if each.text and not each.words:
                    (each,) = self._decode([clip], True, language)
                each = self._mended(clip, voice, each, each.language or language)
            found[row] = _with_words(each, start if with_words else None)
        return found

    def _trimmed(self, clip: Samples) -> tuple[float, Samples, VoiceActivity] | None:
        """Returns the start, samples and voice of a clip without its voiceless edges, if any."""
        voice = VoiceActivity(clip, self._rate)
        if not (extent := voice.extent()):
            return None
        first, last = extent
        start = first - _MARGIN_SECONDS if first >= _TRIMMED_SECONDS else 0
        end = last + _MARGIN_SECONDS if voice.seconds - last >= _TRIMMED_SECONDS else voice.seconds
        if (start, end) == (0, voice.seconds):
            return 0, clip, voice
        clip = clip[round(start * self._rate) : round(end * self._rate)]
        return start, clip, VoiceActivity(clip, self._rate)

    def _mended(
        self, clip: Samples, voice: VoiceActivity, found: Transcript, language: str | None
    ) -> Transcript:
        """Returns the transcript with skipped speech put in, and invented words taken out."""
        if not found.text:
            if voice.seconds <= _PIECE_SECONDS or voice.likely_seconds(0, voice.seconds) < 1:
                return found
            pieces = cut_in_pieces(clip, self._rate, _PIECE_SECONDS)
            edges = [0, *itertools.accumulate(len(each.samples) for each in pieces)]
            found = joined(self._parts(clip, list(itertools.pairwise(edges)), language))
        elif found.words:
            found = self._with_skipped_speech(clip, voice, found, language)
        return self._without_inventions(clip, voice, found, language)

    def _with_skipped_speech(
        self, clip: Samples, voice: VoiceActivity, found: Transcript, language: str | None
    ) -> Transcript:
        """If a gap has words after all, decodes what lies around it apart too.

        Splicing them in would trust the times beside the gap, which are the least sure.
        """
        gaps = [
            (self._cut_near(clip, start), self._cut_near(clip, end))
            for start, end in _gaps(found.words, voice.seconds)
            if voice.likely_seconds(start, end) >= _SKIPPED_SECONDS
        ]
        gaps = [(start, end) for start, end in gaps if 0 < end - start < len(clip)]
        pairs = zip(gaps, self._parts(clip, gaps, language), strict=True)
        if not (parts := {gap: each for gap, each in pairs if len(each.words) >= _LEAST_GAIN}):
            return found
        least = max(_LEAST_GAIN, sum(len(each.words) for each in parts.values()) / 2)
        spans = list(itertools.pairwise(sorted({0, *itertools.chain(*parts), len(clip)})))
        rest = [span for span in spans if span not in parts]
        parts |= dict(zip(rest, self._parts(clip, rest, language), strict=True))
        again = joined([parts[span] for span in spans])
        return again if len(again.words) >= len(found.words) + least else found

    def _without_inventions(
        self, clip: Samples, voice: VoiceActivity, found: Transcript, language: str | None
    ) -> Transcript:
        """Drops doubtful words that stand apart, unless the model hears some there alone too."""
        groups = list(_groups(found.words))
        doubtful = [each for each in groups if len(groups) > 1 and _is_doubtful(each, voice)]
        margin = _APART_SECONDS / 2
        times = [(max(each[0].start - margin, 0), each[-1].end + margin) for each in doubtful]
        spans = [(round(start * self._rate), round(end * self._rate)) for start, end in times]
        pairs = zip(doubtful, self._parts(clip, spans, language), strict=True)
        if not (invented := {word for group, alone in pairs if not alone.text for word in group}):
            return found
        kept = tuple(word for word in found.words if word not in invented)
        return joined([dataclasses.replace(found, words=kept)])

    def _parts(
        self, clip: Samples, spans: Sequence[tuple[int, int]], language: str | None
    ) -> list[Transcript]:
        """Transcribes these ranges of samples apart, with times from the start of the clip."""
        found = self._decode([clip[start:end] for start, end in spans], True, language)
        starts = (start / self._rate for start, _ in spans)
        return list(map(_with_words, found, starts))

    def _cut_near(self, clip: Samples, seconds: float) -> int:
        """Returns the quietest sample near a time, or the clip's edge if that is near."""
        first, end = (round((seconds + x) * self._rate) for x in (-_REACH_SECONDS, _REACH_SECONDS))
        if first <= 0 or end >= len(clip):
            return 0 if first <= 0 else len(clip)
        return quietest_sample(clip, self._rate, first, end)


def _main_language(transcripts: Sequence[Transcript]) -> str | None:
    """Returns the language of the most words."""
    counts = collections.Counter[str | None]()
    for each in transcripts:
        counts[each.language] += len(each.words)
    return max(+counts, key=counts.__getitem__, default=None)


def _has_too_little(text: str, voice: VoiceActivity) -> bool:
    seconds = voice.likely_seconds(0, voice.seconds)
    return seconds > 2 * _SKIPPED_SECONDS and len(text.encode()) < _LEAST_BYTES_PER_SECOND * seconds


def _gaps(words: Sequence[Word], seconds: float) -> Iterator[tuple[float, float]]:
    """Yields the start and end of each stretch that no word of a plausible length covers."""
    timed = [each for each in words if each.end - each.start <= _LONGEST_WORD_SECONDS]
    yield from zip([0, *(x.end for x in timed)], [*(x.start for x in timed), seconds], strict=True)


def _groups(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Yields the runs of words between long pauses. A stretched word starts a run too."""
    starts = [
        at
        for at, (before, word) in enumerate(itertools.pairwise(words), 1)
        if word.start - before.end >= _APART_SECONDS
        or word.end - word.start > _LONGEST_WORD_SECONDS
    ]
    yield from (words[a:b] for a, b in itertools.pairwise([0, *starts, len(words)]) if a < b)


def _is_doubtful(words: Sequence[Word], voice: VoiceActivity) -> bool:
    start, end = words[0].start, words[-1].end
    if voice.possible_seconds(start, end) < (end - start) / 3:
        return True
    confidence = statistics.fmean(each.confidence for each in words)
    return len(words) <= _MOST_APART_WORDS and confidence < _LEAST_CONFIDENCE


def _without_strays(decode: Decode, rate: int) -> Decode:
    """Returns `decode`, less the few doubtful words that it may give for a cry or a sneeze."""

    def checked(clip: Samples, found: Transcript) -> Transcript:
        if not 0 < len(words := found.words) <= _MOST_STRAY_WORDS:
            return found
        confidence, voice = statistics.fmean(x.confidence for x in words), VoiceActivity(clip, rate)
        has_more_sound = voice.likely_seconds(0, voice.seconds) > len(words) * _STRAY_WORD_SECONDS
        least = _LEAST_CONFIDENCE if has_more_sound else _LEAST_STRAY_CONFIDENCE
        return found if confidence >= least else Transcript("")

    return lambda clips, _, language: list(map(checked, clips, decode(clips, True, language)))


def joined(parts: Sequence[Transcript]) -> Transcript:
    """Returns the words of consecutive transcripts as one."""
    words = tuple(word for each in parts for word in each.words)
    return Transcript(join_words(x.word for x in words), words, language=_main_language(parts))


def _with_words(found: Transcript, offset: float | None) -> Transcript:
    """Returns a transcript with its words later by `offset` seconds, or for None without them."""
    words = () if offset is None else tuple(shifted(each, offset) for each in found.words)
    others = tuple(_with_words(each, offset) for each in found.alternatives)
    return dataclasses.replace(found, words=words, alternatives=others)
