"""The output formats of transcripts: text, Kaldi's lines, JSON, subtitles and CTM."""

import dataclasses
import html
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import is_unspaced, join_words

FORMATS = ("text", "kaldi", "jsonl", "srt", "vtt", "ctm")
WITH_WORDS = FORMATS[2:]  # Those that need word times.

# Common subtitling practice.
_LINE_CHARACTERS, _UNSPACED_LINE_CHARACTERS = 42, 16
_MIN_CUE_SECONDS, _MAX_CUE_SECONDS, _PAUSE_SECONDS = 1.0, 7.0, 0.7


class Printer:
    """Prints transcripts in one format. In subtitles the utterances follow on in one timeline."""

    def __init__(self, format: str) -> None:
        self._format, self._cues, self._offset = format, 0, 0.0
        if format == "vtt":
            print("WEBVTT\n")

    def print(self, id: str, transcript: Transcript, seconds: float) -> None:
        for line in self._lines(id, transcript, seconds):
            print(line)
        self._offset += seconds

    def _lines(self, id: str, transcript: Transcript, seconds: float) -> Iterator[str]:
        if self._format == "text":
            yield transcript.text
        elif self._format == "kaldi":
            yield f"{id} {transcript.text}".rstrip()
        elif self._format == "jsonl":
            yield json.dumps({"id": id} | _fields(transcript), ensure_ascii=False)
        elif self._format == "ctm":
            for w in transcript.words:
                yield f"{id} 1 {w.start:.3f} {w.end - w.start:.3f} {w.word} {w.confidence:.4f}"
        else:
            for start, end, text in cues(transcript.words, seconds):
                self._cues += 1
                span = f"{self._timestamp(start)} --> {self._timestamp(end)}"
                if self._format == "srt":  # It has no escapes, and players obey <tags>.
                    plain = text.replace("<", "\u2039").replace(">", "\u203a")
                    yield f"{self._cues}\n{span}\n{plain}\n"
                else:
                    yield f"{span}\n{html.escape(text, quote=False)}\n"

    def _timestamp(self, seconds: float) -> str:
        minutes, ms = divmod(round(1000 * (self._offset + seconds)), 60_000)
        mark = "," if self._format == "srt" else "."
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{mark}{ms % 1000:03}"


def _fields(transcript: Transcript) -> dict[str, Any]:
    fields = {"text": transcript.text, "words": list(map(dataclasses.asdict, transcript.words))}
    scored = {} if transcript.score is None else {"score": round(transcript.score, 3)}
    others = list(map(_fields, transcript.alternatives))
    return fields | scored | ({"alternatives": others} if others else {})


def cues(words: Sequence[Word], seconds: float) -> Iterator[tuple[float, float, str]]:
    """Yields each subtitle's (start, end, text), for an utterance that lasts `seconds`.

    The text has one or two lines. A short cue stays up for longer, if there is time before the
    next.
    """
    unspaced = is_unspaced(each.word for each in words)
    width = _UNSPACED_LINE_CHARACTERS if unspaced else _LINE_CHARACTERS
    first = 0
    while first < len(words):
        end = _cue_end(words, first, width)
        start, last = words[first].start, words[end - 1].end
        next_start = words[end].start if end < len(words) else seconds
        yield (
            start,
            max(last, min(start + _MIN_CUE_SECONDS, next_start)),
            _two_lines(words[first:end], width),
        )
        first = end


def _cue_end(words: Sequence[Word], first: int, width: int) -> int:
    """Returns the index after the last word of the cue that starts at word `first`."""

    def pause(end: int) -> float:
        return words[end].start - words[end - 1].end if end < len(words) else math.inf

    end = first + 1
    while pause(end) < _PAUSE_SECONDS:
        longest = max(map(len, _two_lines(words[first : end + 1], width).split("\n")))
        if longest > width or words[end].end - words[first].start > _MAX_CUE_SECONDS:
            # It is full, so it ends at the longest pause in its second half.
            return max(range(end, (first + end) // 2, -1), key=pause)
        end += 1
    return end


def _two_lines(words: Sequence[Word], width: int) -> str:
    """Returns the words as one line if they fit `width`, or else as two of nearly equal length."""
    names = [each.word for each in words]
    if len(whole := join_words(names)) <= width or len(names) == 1:
        return whole
    pairs = ((join_words(names[:at]), join_words(names[at:])) for at in range(1, len(names)))
    return "\n".join(min(pairs, key=lambda pair: max(map(len, pair))))
