"""The output formats of transcripts: text, Kaldi's lines, JSON, subtitles and CTM."""

import dataclasses
import html
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from asrkit._text.punctuation import is_lone_mark
from asrkit._text.subtitles import MAX_CUE_SECONDS, Cue, counted_cues, cues
from asrkit._text.transcripts import Transcript, Word

FORMATS = ("text", "kaldi", "jsonl", "srt", "vtt", "ctm")
WITH_WORDS = FORMATS[2:]  # Those that need word times.
SUBTITLES = ("srt", "vtt")


class Place(NamedTuple):
    """Where an utterance lies in its recording."""

    recording: str
    channel_label: str = "1"  # As CTM has it.
    offset: float = 0.0  # Seconds.
    channel: int | None = None  # Only if --channel is given.
    has_more_channels: bool = False  # Whether the next utterance is another channel of this one.
    is_one_of_several: bool = False  # Whether that is so of this utterance, or of the one before.


class Position(NamedTuple):
    """How far subtitles have come. Their utterances follow on in one timeline."""

    cues: int = 0
    seconds: float = 0.0


class Printer:
    """Prints transcripts in one format."""

    def __init__(
        self, format: str, write: Callable[[str], object] | None = None, at: Position | None = None
    ) -> None:
        """`at` is for an output that has been begun already."""
        self._format, self._write = format, write or sys.stdout.write
        self.position = at or Position()
        self._early: list[Word] = []  # From `print_early`, for the present utterance.
        self._num_printed = 0  # Of those.
        self._held: list[Cue] = []  # Those of an utterance's earlier channels.
        if format == "vtt" and at is None:
            self._write("WEBVTT\n\n")

    def print_early(self, words: Sequence[Word], place: Place) -> None:
        """Takes the next words of an unfinished utterance, and prints what it can of them."""
        self._early += words
        waiting = self._early[self._num_printed :]
        if self._format == "ctm":
            self._print_ctm(waiting, place)
            self._num_printed += len(waiting)
        elif self._format in SUBTITLES and not place.is_one_of_several:
            latest = next((x.start for x in reversed(waiting) if not is_lone_mark(x.word)), 0.0)
            for cue, count in counted_cues(waiting, math.inf):
                if latest <= cue.start + MAX_CUE_SECONDS:  # More words may change it.
                    break
                self._print_cue(cue)
                self._num_printed += count

    def print(
        self, id: str, transcript: Transcript, seconds: float, place: Place | None = None
    ) -> None:
        """Prints an utterance, or the rest of it. If it has failed, its early words stand."""
        place, words = place or Place(id), (transcript.words or self._early)[self._num_printed :]
        self._early, self._num_printed = [], 0
        if self._format == "text":
            self._write(f"{transcript.text}\n")
        elif self._format == "kaldi":
            self._write(f"{id} {transcript.text}".rstrip() + "\n")
        elif self._format == "jsonl":
            channel = {} if place.channel is None else {"channel": place.channel}
            fields = {"id": id, **channel, **_fields(transcript)}
            self._write(json.dumps(fields, ensure_ascii=False) + "\n")
        elif self._format == "ctm":
            self._print_ctm(words, place)
        else:
            speaker = f"ch{place.channel}" if place.is_one_of_several else ""
            self._held += [Cue(*each, speaker) for each in cues(words, seconds)]
            if not place.has_more_channels:
                for cue in sorted(self._held, key=lambda each: each.start):
                    self._print_cue(cue)
                self._held = []
                self.position = self.position._replace(seconds=self.position.seconds + seconds)

    def _print_ctm(self, words: Sequence[Word], place: Place) -> None:
        for w in words:
            times = f"{place.offset + w.start:.3f} {w.end - w.start:.3f}"
            word = "_".join(w.word.split())  # A space would make another field.
            fields = (place.recording, place.channel_label, times, word, f"{w.confidence:.4f}")
            self._write(" ".join(fields) + "\n")

    def _print_cue(self, cue: Cue) -> None:
        self.position = self.position._replace(cues=self.position.cues + 1)
        span = f"{self._timestamp(cue.start)} --> {self._timestamp(cue.end)}"
        if self._format == "srt":  # It has no escapes, and players obey <tags>.
            plain = cue.text.replace("<", "\u2039").replace(">", "\u203a")
            label = cue.speaker and f"[{cue.speaker}] "
            self._write(f"{self.position.cues}\n{span}\n{label}{plain}\n\n")
        else:
            label = cue.speaker and f"<v {cue.speaker}>"
            self._write(f"{span}\n{label}{html.escape(cue.text, quote=False)}\n\n")

    def _timestamp(self, seconds: float) -> str:
        minutes, ms = divmod(round(1000 * (self.position.seconds + seconds)), 60_000)
        mark = "," if self._format == "srt" else "."
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{mark}{ms % 1000:03}"


def _fields(transcript: Transcript) -> dict[str, Any]:
    fields = {"text": transcript.text, "words": list(map(dataclasses.asdict, transcript.words))}
    scored = {} if transcript.score is None else {"score": round(transcript.score, 3)}
    others = list(map(_fields, transcript.alternatives))
    language = {"language": transcript.language} if transcript.language else {}
    return fields | language | scored | ({"alternatives": others} if others else {})
