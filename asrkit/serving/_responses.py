"""Writes a transcript in each of OpenAI's response formats."""

import io
import math
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from asrkit._text.languages import english_name
from asrkit._text.output_formats import Printer
from asrkit._text.subtitles import counted_cues
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import join_words
from asrkit.serving._options import Options

_LEAST_CONFIDENCE = 1e-6


def response_for(found: Transcript, seconds: float, options: Options) -> Response:
    usage = {"type": "duration", "seconds": math.ceil(seconds)}
    if options.format == "json":
        return JSONResponse({"text": found.text, "usage": usage})
    if options.format == "verbose_json":
        return JSONResponse(_verbose(found, seconds, options) | {"usage": usage})
    Printer(options.format, (text := io.StringIO()).write).print("", found, seconds)
    return PlainTextResponse(text.getvalue())


def word_fields(words: Sequence[Word]) -> list[dict[str, Any]]:
    return [
        {"word": x.word, "start": x.start, "end": x.end, "confidence": x.confidence} for x in words
    ]


def _verbose(found: Transcript, seconds: float, options: Options) -> dict[str, Any]:
    guidance = options.guidance
    language = "en" if guidance.translate else found.language or guidance.language
    fields = {
        "task": "translate" if guidance.translate else "transcribe",
        "language": english_name(language.partition("-")[0]).lower() if language else "unknown",
        "duration": round(seconds, 3),
        "text": found.text,
        "segments": [_segment(id, *each) for id, each in enumerate(_spans(found, seconds))],
    }
    return fields | ({"words": word_fields(found.words)} if options.lists_words else {})


def _spans(found: Transcript, seconds: float) -> Iterator[tuple[float, float, str, Sequence[Word]]]:
    """Yields the subtitles' times, texts and words. Text with no word times is a single span."""
    if found.text and not found.words:
        yield 0, seconds, found.text, ()
    first = 0
    for cue, count in counted_cues(found.words, seconds):
        words, first = found.words[first : first + count], first + count
        yield cue.start, cue.end, join_words([each.word for each in words]), words


def _segment(id: int, start: float, end: float, text: str, words: Sequence[Word]) -> dict[str, Any]:
    """OpenAI's client requires every field, even those that mean nothing here."""
    logs, data = [math.log(max(x.confidence, _LEAST_CONFIDENCE)) for x in words], text.encode()
    return {
        "id": id,
        "seek": 0,
        "start": round(start, 3),
        "end": round(end, 3),
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(statistics.fmean(logs or [0]), 4),
        "compression_ratio": round(len(data) / len(zlib.compress(data)), 4),
        "no_speech_prob": 0.0,
    }
