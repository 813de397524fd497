"""SubRip and WebVTT subtitles of a recording. Each cue is an utterance."""

import collections
import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit.corpus._listing import Entry, FileTracker

SUFFIXES = (".srt", ".vtt")

_TIME = r"(?:(\d{1,4}):)?(\d{1,3}):([0-5]?\d)(?:[.,](\d{1,9}))?"
_TIMING = re.compile(rf"{_TIME}\s*(?:-+|[\u2013\u2014])\s?>\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d+:\d.{0,30}(->|\u2192|\d:\d\d[.,]\d)|.{0,30}\d\s*-->")
_WORD_TIME = re.compile(r"<[\d:.]+>")
# WebVTT's own mark, and WhisperX's.
_VOICE = re.compile(r"<v(?:\.[^\s>]{1,99})? ([^<>]{1,200})>|\[(SPEAKER_\d+)\]:")
# Other tags, such as <unk>, are part of the text.
_MARKUP = re.compile(
    r"<rt>[^<]*(</rt>)?|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}|^\s*(-|\u2013|>>)\s+"
    r"|</?(b|i|u|c|v|font|lang|ruby|span)([.\s][^<>]*)?>|\[SPEAKER_\d+\]:",
    re.IGNORECASE,
)
_NOT_A_CUE = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_FLASH_SECONDS = 0.05


class _Cue(NamedTuple):
    number: int  # Of the line with its times.
    timing: str
    lines: list[str]


def entries(path: AnyPath, audio: str, recording: str, tracker: FileTracker) -> Iterator[Entry]:
    """Yields an entry for each cue with a text. Its id is the recording's and its start."""
    cues = _cues(tracker.watch(path))
    if not cues:
        yield Entry(recording, audio, None, str(path), problem=f"{path} has no cues")
    # Captions that roll, as YouTube's do, show each line again above the next.
    is_rolling = any(_WORD_TIME.search(line) for cue in cues for line in cue.lines)
    shown, used = "", collections.Counter[str]()
    for cue in cues:
        where = f"{path}:{cue.number}"
        lines = [line for each in cue.lines if (line := _plain(each))]
        if not (timing := _TIMING.fullmatch(cue.timing)):
            problem = f"its times, {cue.timing[:60]!r}, are not as in 00:01:02,500 --> 00:01:04,000"
            yield Entry(f"{recording}-line{cue.number}", "", " ".join(lines), where, "", problem)
            continue
        start, end = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
        is_rolling |= 0 <= end - start < _FLASH_SECONDS and lines == [shown]
        if is_rolling and lines[:1] == [shown] and (lines[1:] or end - start < _FLASH_SECONDS):
            lines = lines[1:]
        if lines:
            shown, id = lines[-1], f"{recording}-{round(1000 * start):08d}"
            used[id] += 1
            id += f"-{used[id]}" * (used[id] > 1)
            voices = set(map("".join, _VOICE.findall(" ".join(cue.lines))))
            speaker = voices.pop() if len(voices) == 1 else ""
            yield Entry(id, audio, " ".join(lines), where, speaker, start=start, end=end)


def has_timing(text: str) -> bool:
    """Returns whether a text has a line with the times of a cue."""
    return any("-->" in line and _TIMING.fullmatch(line.strip()) for line in text.splitlines())


def spoken_lines(path: AnyPath) -> Iterator[tuple[int, str]]:
    """Yields the line number and the text of each cue, whatever its times."""
    for entry in entries(path, "", "", FileTracker(allow_commands=False)):
        if entry.text is None:
            raise UserError(entry.problem)
        yield int(entry.where.rpartition(":")[2]), entry.text


def _plain(line: str) -> str:
    line = _MARKUP.sub("", re.sub(r"<br ?/?>|\\[Nh]", " ", line))
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), line).strip()


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _cues(path: AnyPath) -> list[_Cue]:
    """Returns the cues. They are told by their times, since blank lines are often wrong."""
    cues = [_Cue(0, "", [])]
    is_vtt, in_note, is_numbered = path.suffix.lower() == ".vtt", False, False
    for number, line in enumerate(map(str.strip, text_files.all_lines(path)), 1):
        lines = cues[-1].lines
        if _TIMING.fullmatch(line) or (not in_note and _MEANT_AS_TIMING.match(line)):
            has_gap = lines[-1:] == [""]
            while lines[-1:] == [""]:
                lines.pop()
            # The line before the times may be the next cue's number or name.
            is_number = bool(lines) and lines[-1].isdecimal()
            is_numbered |= is_number and len(cues) == 1
            stands_alone = lines[-2:-1] == [""] and not has_gap
            if (is_number and (is_numbered or stands_alone)) or (is_vtt and stands_alone):
                lines.pop()
            cues.append(_Cue(number, line, []))
            in_note = False
        elif is_vtt and line and (in_note or (lines[-1:] == [""] and _NOT_A_CUE.match(line))):
            in_note = True
        else:
            in_note = False
            lines.append(line)
    return cues[1:]
