"""`asrkit segment`: a long recording and its loose transcript become a manifest of segments."""

import argparse
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._text.loose_text import Line, WrittenWord, text_of, words_in
from asrkit._text.transcripts import Word
from asrkit._text.writing_systems import join_words
from asrkit.cli import _label, _process, _transcribe
from asrkit.cli._new_file import new_file
from asrkit.cli._utterances import Utterances
from asrkit.corpus import _audio, _manifest_writing
from asrkit.corpus._indexing import index_files
from asrkit.corpus._listing import ids_for_files
from asrkit.corpus._native import Unreadable
from asrkit.corpus._readers import subtitles

if TYPE_CHECKING:
    from asrkit._decoding.preparing.segmenting import Segmentation

_log = logging.getLogger(__name__)

_SHOWN_CHARACTERS = 100


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", type=_process.location, metavar="AUDIO", help="a recording")
    parser.add_argument(
        "text",
        type=_process.path,
        metavar="TEXT",
        help="a file of what it roughly says: a book, minutes, or subtitles",
    )
    _label.add_manifest_flags(parser, "the manifest to create")


def run(flags: argparse.Namespace) -> None:
    _label.require_files([flags.audio])
    ref = _read_text(flags.text)
    with new_file(flags.out) as (write, report):
        clip = _open_audio(flags)
        decoder = _transcribe.load(flags).decoder
        from asrkit._decoding.audio_decoder import recording_of
        from asrkit._decoding.preparing.listening import judge_in_recording
        from asrkit._decoding.preparing.segmenting import segment

        decoder.transcriber.require_words()
        recording = recording_of(clip)
        try:
            hyp = decoder.transcribe(recording, with_words=True)
            if not hyp.words:
                raise UserError(f"the model hears no speech in {flags.audio}")
            language = flags.language or hyp.language
            judge = functools.partial(judge_in_recording, decoder, recording, hyp.words, language)
            found = segment(ref, hyp.words, recording.seconds, flags.max_seconds, language, judge)
        except Unreadable as cause:
            raise UserError(f"cannot read {flags.audio}: {cause}") from None
        if not found:
            raise UserError(
                f"{flags.text} does not match {flags.audio}: no passage of it is spoken there. It "
                "may be the transcript of another recording, or the model may not know the "
                f"language.\n  the text:   {_shortened(text_of(ref[:200]))}"
                f"\n  the speech: {_shortened(join_words(x.word for x in hyp.words[:200]))}"
            )
        kept = [each for each in found.segments if each.confidence >= flags.min_confidence]
        if not kept:
            limit = "--min_confidence" if found.segments else "--max_seconds"
            raise UserError(f"the text matches the recording, but no segment is within {limit}")
        for start, end, text, confidence in kept:
            fields = _manifest_writing.place_fields(clip, (start, end))
            fields |= {"text": text, "confidence": confidence}
            write(
                _manifest_writing.json_line(fields | ({"language": language} if language else {}))
            )

    for line in _left_out(found, ref, hyp.words):
        print(line, file=report)
    if doubtful := len(found.segments) - len(kept):
        print(f"Left out {doubtful:,} segments for their low confidence", file=report)
    seconds = sum(each.end - each.start for each in kept), recording.seconds
    times = " of the ".join(map(_label.duration_in_words, seconds))
    print(f"{flags.out}: {len(kept):,} segments, {times}", file=report)


def _open_audio(flags: argparse.Namespace) -> _audio.Clip:
    if not (path := as_path(flags.audio)).is_file():
        raise UserError(f"there is no audio file {flags.audio}")
    if flags.channel == "each":
        raise UserError("a transcript belongs to one channel, so give --channel its number")
    utterances = Utterances(index_files([path], ids_for_files([str(path)])), flags.channel, True)
    if problem := utterances.corpus.unreadable_rows().get(0):
        raise UserError(problem)
    if warning := utterances.warning(0):
        _log.warning("%s", warning)
    return _manifest_writing.as_file(_audio.Clip.of(utterances.corpus, 0), flags.out)


def _read_text(path: AnyPath) -> list[WrittenWord]:
    if _audio.is_audio_name(path.name):
        raise UserError(f"{path} is audio. Give the recording first, and then its text.")
    start = text_files.beginning(path)
    if start.startswith(("%PDF", "PK\x03\x04", "{\\rtf")) or path.suffix.lower() in (
        ".htm",
        ".html",
    ):
        raise UserError(f"{path} is a formatted document. Save it as plain text in UTF-8.")
    lines: Iterator[Line] = enumerate(text_files.all_lines(path), 1)
    if path.suffix.lower() in subtitles.SUFFIXES or subtitles.has_timing(start):
        lines = subtitles.spoken_lines(path)
    if not (words := words_in(lines)):
        raise UserError(f"{path} has no words")
    return words


def _left_out(
    found: "Segmentation", ref: Sequence[WrittenWord], hyp: Sequence[Word]
) -> Iterator[str]:
    for words in map(ref.__getitem__, found.unspoken):
        first, last = words[0].line, words[-1].line
        place = f"line {first}" if first == last else f"lines {first} to {last}"
        yield f"Not spoken, {place}: {_shortened(text_of(words))}"
    for heard in map(hyp.__getitem__, found.unwritten):
        place = f"{_clock(heard[0].start)} to {_clock(heard[-1].end)}"
        yield f"Not written, {place}: {_shortened(join_words(each.word for each in heard))}"


def _shortened(text: str) -> str:
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS + 5 else f"{text[:half]} ... {text[-half:]}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
