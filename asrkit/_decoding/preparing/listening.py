"""Asks a model how much worse the reference's words fit the audio than those that it heard."""

import bisect
import functools
from collections.abc import Sequence

from tqdm import tqdm

from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._decoding.preparing import cutting
from asrkit._decoding.preparing.comparison import Block
from asrkit._decoding.preparing.suspicion import needs_evidence, suspicion
from asrkit._decoding.windowing import AudioReader, Recording
from asrkit._text.letter_case import lower
from asrkit._text.punctuation import said_span
from asrkit._text.transcripts import Word
from asrkit._text.writing_systems import join_words
from asrkit.core import ScoringTranscriber
from asrkit.core._transcriber import TextScorer


def judge_in_clip(
    scorer: TextScorer | None,
    hyp: Sequence[Word],
    language: str | None,
    ref: Sequence[str],
    differences: Sequence[Block],
    within: slice = slice(0, None),
) -> list[float]:
    """Returns the suspicion of each difference. The scorer's audio has the words `within` hyp."""
    score = functools.cache(lambda *words: scorer(join_words(words))) if scorer else None
    heard, found = [each.word for each in hyp[within]], []
    for block in differences:
        nats = None
        if score and needs_evidence(block):
            before, after = (
                heard[: block.hyp.start - within.start],
                heard[block.hyp.stop - within.start :],
            )
            given = (_without_style(word, language) for word in ref[block.ref])
            nats = score(*heard) - score(*before, *given, *after)
        found.append(suspicion(block, [each.confidence for each in hyp[block.hyp]], nats))
    return found


def judge_in_recording(
    decoder: AudioDecoder,
    recording: Recording,
    hyp: Sequence[Word],
    language: str | None,
    ref: Sequence[str],
    differences: Sequence[Block],
) -> list[float]:
    """Returns the suspicion of each difference, from encoding again the few seconds around it."""
    found = judge_in_clip(None, hyp, language, ref, differences)
    if not isinstance(transcriber := decoder.transcriber, ScoringTranscriber):
        return found
    pieces = cutting.pieces_of(hyp)
    doubtful = [at for at, block in enumerate(differences) if needs_evidence(block)]
    for words in (differences[at].hyp for at in doubtful):  # Each keeps a word on either side.
        for at in range(words.start, min(words.stop + 1, len(hyp))):
            pieces[at] = pieces[at]._replace(is_attached=True)
    most, rate = decoder.window_seconds, recording.rate
    spans = cutting.choose_spans(pieces, recording.seconds, most, cutting.KEEP_ALL)
    by_span: dict[int, list[int]] = {}
    for at in doubtful:
        words = differences[at].hyp
        span = bisect.bisect_left(spans, words.stop, key=lambda each: each.pieces.stop)
        if span < len(spans) and spans[span].pieces.start <= words.start:
            by_span.setdefault(span, []).append(at)
    reader = AudioReader(recording)
    for span, own in tqdm(by_span.items(), "Checking", leave=False, unit="clip", disable=None):
        within, start, end = spans[span]
        samples = reader.window(round(start * rate), round(end * rate)).samples
        ((_, scorer),) = transcriber.transcribe_and_score(decoder.features_of([samples], rate))
        judged = judge_in_clip(scorer, hyp, language, ref, [differences[at] for at in own], within)
        for at, each in zip(own, judged, strict=True):
            found[at] = each
    return found


def _without_style(word: str, language: str | None) -> str:
    """Returns a word without the capitals and the punctuation that a model would find unlikely."""
    word = word[slice(*said_span(word))]
    return lower(word, language) if word.isupper() else word
