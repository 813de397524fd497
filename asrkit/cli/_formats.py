"""The forms in which transcripts are printed."""

import dataclasses
import html
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import is_unspaced, join_words

FORMATS = ("text", "kaldi", "jsonl", "srt", "vtt", "ctm")
WITH_WORDS = FORMATS[2:]

# Common subtitling practice.
_LINE_CHARACTERS, _UNSPACED_LINE_CHARACTERS = 42, 16
_LEAST_SECONDS, _MOST_SECONDS, _PAUSE_SECONDS = 1.0, 7.0, 0.7


class Printer:
    """Subtitles make one file, which has the utterances one after another."""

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
                span = f"{self._clock(start)} --> {self._clock(end)}"
                if self._format == "srt":  # It has no escapes, and players obey <tags>.
                    plain = text.replace("<", "\u2039").replace(">", "\u203a")
                    yield f"{self._cues}\n{span}\n{plain}\n"
                else:
                    yield f"{span}\n{html.escape(text, quote=False)}\n"

    def _clock(self, seconds: float) -> str:
        minutes, ms = divmod(round(1000 * (self._offset + seconds)), 60_000)
        mark = "," if self._format == "srt" else "."
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{mark}{ms % 1000:03}"


def _fields(transcript: Transcript) -> dict[str, Any]:
    fields = {"text": transcript.text, "words": list(map(dataclasses.asdict, transcript.words))}
    scored = {} if transcript.score is None else {"score": round(transcript.score, 3)}
    others = list(map(_fields, transcript.alternatives))
    return fields | scored | ({"alternatives": others} if others else {})


def cues(words: Sequence[Word], seconds: float) -> Iterator[tuple[float, float, str]]:
    """The start, the end and the one or two lines of each. A short one stays up for longer."""
    unspaced = is_unspaced(each.word for each in words)
    width = _UNSPACED_LINE_CHARACTERS if unspaced else _LINE_CHARACTERS
    first = 0
    while first < len(words):
        end = _cue_end(words, first, width)
        start, last = words[first].start, words[end - 1].end
        room = words[end].start if end < len(words) else seconds
        yield (
            start,
            max(last, min(start + _LEAST_SECONDS, room)),
            _two_lines(words[first:end], width),
        )
        first = end


def _cue_end(words: Sequence[Word], first: int, width: int) -> int:
    def pause(end: int) -> float:
        return words[end].start - words[end - 1].end if end < len(words) else math.inf

    end = first + 1
    while pause(end) < _PAUSE_SECONDS:
        longest = max(map(len, _two_lines(words[first : end + 1], width).split("\n")))
        if longest > width or words[end].end - words[first].start > _MOST_SECONDS:
            # It is full, so it ends at the longest pause in its second half.
            return max(range(end, (first + end) // 2, -1), key=pause)
        end += 1
    return end


def _two_lines(words: Sequence[Word], width: int) -> str:
    """One if that will do, and else as even as can be."""
    names = [each.word for each in words]
    if len(whole := join_words(names)) <= width or len(names) == 1:
        return whole
    pairs = ((join_words(names[:at]), join_words(names[at:])) for at in range(1, len(names)))
    return "\n".join(min(pairs, key=lambda pair: max(map(len, pair))))
