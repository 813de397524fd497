"""Compares each label of a corpus with what a model hears, and says how suspect it is."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._decoding.preparing.comparison import Block, compare, size
from asrkit._decoding.preparing.listening import judge_in_clip, judge_in_recording
from asrkit._decoding.preparing.suspicion import of_row
from asrkit._decoding.windowing import Recording
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import join_words, untagged_word_spans, word_spans
from asrkit.core import Padded, ScoringTranscriber
from asrkit.core._transcriber import TextScorer
from asrkit.corpus._index import Index
from asrkit.corpus._strings import Rows


class Difference(NamedTuple):
    """Where a label and the model's transcript differ, as ranges of their characters."""

    label: slice
    heard: slice
    suspicion: float


class Finding(NamedTuple):
    """What the audit makes of a row. One with a `problem` could not be compared."""

    row: int
    suspicion: float = 1.0
    heard: str = ""
    differences: tuple[Difference, ...] = ()
    problem: str = ""


_Judge = Callable[[Sequence[Word], str | None, Sequence[str], Sequence[Block]], list[float]]


def audit(decoder: AudioDecoder, corpus: Index, language: str | None) -> Iterator[Finding]:
    """Yields a finding for each row, in order."""
    transcriber, findings = decoder.transcriber, dict[int, Finding]()

    def note(row: int, heard: Transcript, judge: _Judge) -> Transcript:
        findings[row] = _finding(row, corpus.texts[row], heard, language or heard.language, judge)
        return heard

    def of_recording(recording: Recording, row: int) -> Transcript:
        heard = decoder.transcribe(recording, transcriber.gives_words)
        return note(row, heard, functools.partial(judge_in_recording, decoder, recording))

    def of_batch(features: Padded, rows: Rows) -> list[Transcript]:
        answers: Sequence[tuple[Transcript, TextScorer | None]]
        if isinstance(transcriber, ScoringTranscriber):
            answers = transcriber.transcribe_and_score(features)
        else:
            answers = [(x, None) for x in transcriber.transcribe(features, transcriber.gives_words)]
        return [
            note(row, heard, functools.partial(judge_in_clip, scorer))
            for row, (heard, scorer) in zip(rows.tolist(), answers, strict=True)
        ]

    results = decoder.answer_in_order(corpus, decoder.unusable_rows(corpus), of_batch, of_recording)
    for row, _, problem in itertools.chain.from_iterable(results):
        yield Finding(row, problem=problem) if problem else findings.pop(row)


def _finding(
    row: int, label: str, heard: Transcript, language: str | None, judge: _Judge
) -> Finding:
    spans = word_spans(label)
    ref = [label[start:end] for start, end in spans]
    untimed = (Word(heard.text[a:b], 0, 0, 1) for a, b in untagged_word_spans(heard.text))
    words = heard.words or list(untimed)
    text, places = _joined([each.word for each in words])
    blocks = [x for x in compare(ref, [each.word for each in words], language) if x.distance]
    suspicions = judge(words, language, ref, blocks)
    differences = tuple(
        Difference(_characters(spans, block.ref), _characters(places, block.hyp), each)
        for block, each in zip(blocks, suspicions, strict=True)
    )
    return Finding(row, of_row(suspicions), text, differences)


def _joined(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Returns words as one text, and where each starts and ends in it."""
    text, spans, end = join_words(words), [], 0
    for word in words:
        start = text.index(word, end)
        spans.append((start, end := start + len(word)))
    return text, spans


def _characters(spans: Sequence[tuple[int, int]], words: slice) -> slice:
    if size(words):
        return slice(spans[words.start][0], spans[words.stop - 1][1])
    end = spans[words.start - 1][1] if words.start else 0
    return slice(end, end)
