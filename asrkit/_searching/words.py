"""Turns tokens at their frames into words with times and confidence."""

import bisect
import codecs
import collections
import dataclasses
import difflib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asrkit._text.punctuation import is_lone_mark, said_span
from asrkit._text.tags import TAG
from asrkit._text.transcripts import Word
from asrkit._text.writing_systems import untagged_word_spans
from asrkit.ops._found import Token

_REACH_SECONDS = 0.6  # How far a word may stretch from the frames of its tokens.
_PAUSE_SECONDS = 0.12  # Longer than the silence within a word, before a p, t or k.
_QUIET_DECIBELS = 30  # Below the word's peak.


@dataclasses.dataclass
class _Span:
    """Some text, the feature frames in which its tokens were emitted, and their log probability."""

    text: str
    first: int
    end: int
    log_prob: float


class WordTimer:
    """Times words. A model emits a token in a frame or two, so loudness finds the word's edges."""

    def __init__(self, token_bytes: Sequence[bytes], frame_seconds: float, stride: float) -> None:
        """`stride` is the number of feature frames in an encoded one."""
        self._token_bytes, self._frame_seconds, self._stride = token_bytes, frame_seconds, stride
        self._reach = math.ceil(_REACH_SECONDS / frame_seconds)
        self._pause = _PAUSE_SECONDS / frame_seconds

    def words(
        self, tokens: Sequence[Token], loudness: NDArray[np.float32], text: str | None = None
    ) -> tuple[Word, ...]:
        """Returns the words that the tokens spell, given each feature frame's loudness.

        With the `text` that the vocabulary made of the tokens, the words are that text's.
        """
        spans = list(_joined_into_words(list(self._characters(tokens, len(loudness)))))
        if text is not None:
            written = [text[start:end] for start, end in untagged_word_spans(text)]
            spans = _respelled(spans, written, len(loudness))
        said = [span for span in spans if not is_lone_mark(span.text)]
        timed = self._timed(said, loudness)
        if len(said) == len(spans):
            return timed
        texts = [(span.text, not is_lone_mark(span.text)) for span in spans]
        return self._with_unsaid(texts, timed, len(loudness))

    def given_words(
        self, words: Sequence[tuple[str, Sequence[Token]]], loudness: NDArray[np.float32]
    ) -> tuple[Word, ...]:
        """Times words whose tokens are known.

        Of those with none, a tag takes the pause in which it stands, and any other a moment.
        """
        spans = [self._span(text, tokens, len(loudness)) for text, tokens in words if tokens]
        texts = [(text, bool(tokens)) for text, tokens in words]
        return self._with_unsaid(texts, self._timed(spans, loudness), len(loudness))

    def _span(self, text: str, tokens: Sequence[Token], frames: int) -> _Span:
        """Returns the span of one word's tokens, without those of the punctuation around it."""
        pieces = list(self._characters(tokens, frames, unspelled=b"x"))
        spelled = "".join(each.text for each in pieces)
        first, end = said_span(spelled.strip())
        indent = len(spelled) - len(spelled.lstrip())
        edges = _edges_in_text(pieces)
        return _covering(pieces, edges, text, indent + first, indent + max(end, 1))

    def _with_unsaid(
        self, words: Sequence[tuple[str, bool]], timed: Sequence[Word], frames: int
    ) -> tuple[Word, ...]:
        """Returns all the words, given whether each was said, and the times of those that were."""
        said = collections.deque(timed)
        seconds, reached, found = round(frames * self._frame_seconds, 3), 0.0, []
        for is_said, run in itertools.groupby(words, lambda word: word[1]):
            texts = [text for text, _ in run]
            tags = sum(bool(TAG.match(text)) for text in texts)
            share = ((said[0].start if said else seconds) - reached) / max(tags, 1)
            for text in texts:
                end = reached + share * bool(TAG.match(text))
                word = said.popleft() if is_said else Word(text, reached, end, 1.0)
                pieces_of_tag = text.split()  # A word has no space, so that it fits a column.
                edges = np.linspace(word.start, word.end, len(pieces_of_tag) + 1).tolist()
                for piece, start, end in zip(pieces_of_tag, edges, edges[1:], strict=False):
                    start = max(round(start, 3), reached)
                    reached = round(max(end, start + 0.001), 3)
                    found.append(Word(piece, start, reached, word.confidence))
        return tuple(_ending_by(found, max(seconds, len(found) / 1000)))

    def _timed(self, spans: list[_Span], loudness: NDArray[np.float32]) -> tuple[Word, ...]:
        between = (_quietest(loudness, a, b) for a, b in itertools.pairwise(spans))
        cuts = [0, *between, len(loudness)]
        words, reached = [], 0.0
        for span, before, after in zip(spans, cuts, cuts[1:], strict=False):
            first, end = self._edges(loudness, span, before, after)
            # Words that share a frame follow each other, each with some length.
            start = max(round(first * self._frame_seconds, 3), reached)
            reached = round(max(end * self._frame_seconds, start + 0.001), 3)
            words.append(Word(span.text, start, reached, round(math.exp(span.log_prob), 4)))
        return tuple(words)

    def _characters(
        self, tokens: Sequence[Token], frames: int, unspelled: bytes = b""
    ) -> Iterator[_Span]:
        """Yields each token's text. Tokens that split a character yield it together.

        A token that writes nothing counts as `unspelled`.
        """
        utf8, span = codecs.getincrementaldecoder("utf-8")("replace"), None
        for id, first, last, log_prob in tokens:
            if not (spelling := self._token_bytes[id] or unspelled):
                continue
            first, end = (min(int(each * self._stride), frames) for each in (first, last + 1))
            span = span or _Span("", min(first, frames - 1), end, 0.0)
            span.text, span.end = utf8.decode(spelling), end
            span.log_prob += min(log_prob, 0)
            if span.text:
                yield span
                span = None
        if rest := utf8.decode(b"", final=True):
            yield dataclasses.replace(span or _Span("", end - 1, end, 0.0), text=rest)

    def _edges(
        self, loudness: NDArray[np.float32], span: _Span, before: int, after: int
    ) -> tuple[int, int]:
        """Returns the first and the end frame of the loud stretch around a word's tokens."""
        low, high = max(span.first - self._reach, 0), span.end + self._reach
        own = loudness[(first := max(low, before)) : min(high, after)]
        if not len(own):
            return before, after
        floor, peak = loudness[low:high].min(), own.max()
        loud = np.flatnonzero(own >= max(peak - _QUIET_DECIBELS, floor + (peak - floor) / 4))
        # What lies beyond a pause is a noise or a missed word, unless the tokens are there too.
        runs = np.split(first + loud, np.flatnonzero(np.diff(loud) > self._pause) + 1)
        gaps = [max(run[0] - span.end, span.first - run[-1], 0) for run in runs]
        nearest = [run for run, gap in zip(runs, gaps, strict=True) if gap == min(gaps)]
        return int(nearest[0][0]), int(nearest[-1][-1]) + 1


def _ending_by(words: list[Word], seconds: float) -> list[Word]:
    """Moves the last words back, where they pass the end of the audio."""
    for at in reversed(range(len(words))):
        if words[at].end <= seconds:
            break
        start = min(words[at].start, round(seconds - 0.001, 3))
        words[at], seconds = dataclasses.replace(words[at], start=start, end=seconds), start
    return words


def _joined_into_words(pieces: Sequence[_Span]) -> Iterator[_Span]:
    """Yields a span for each word that these pieces of text spell.

    The punctuation around a word is not said, so its frames and probability are left out.
    """
    text, edges = "".join(each.text for each in pieces), _edges_in_text(pieces)
    for start, end in untagged_word_spans(text):
        first, last = said_span(word := text[start:end])
        yield _covering(pieces, edges, word, start + first, start + last)


def _edges_in_text(pieces: Sequence[_Span]) -> list[int]:
    return [0, *itertools.accumulate(len(each.text) for each in pieces)]


def _covering(pieces: Sequence[_Span], edges: list[int], text: str, start: int, end: int) -> _Span:
    """Returns one span for the pieces that hold the characters from `start` to `end`."""
    own = pieces[bisect.bisect_right(edges, start) - 1 : bisect.bisect_left(edges, end)] or pieces
    return _Span(text, own[0].first, own[-1].end, sum(each.log_prob for each in own))


def _respelled(spans: list[_Span], words: list[str], frames: int) -> list[_Span]:
    """Returns a span for each of `words`, for a vocabulary whose `decode` rewrites the text.

    New words share the frames of those that they replace, or else lie where they were put in.
    """
    spelled = [span.text for span in spans]
    if spelled == words:
        return spans
    found = []
    for _, a, b, c, d in difflib.SequenceMatcher(None, spelled, words).get_opcodes():
        if b - a == d - c:
            pairs = zip(spans[a:b], words[c:d], strict=True)
            found += [dataclasses.replace(span, text=word) for span, word in pairs]
        elif c < d:
            if a < b:
                first, end = spans[a].first, spans[b - 1].end
            else:
                first = end = min(spans[a - 1].end, frames - 1) if a else 0
            edges = np.linspace(first, end, d - c + 1).astype(int).tolist()
            log_prob = sum(span.log_prob for span in spans[a:b])
            found += [_Span(w, edges[n], edges[n + 1], log_prob) for n, w in enumerate(words[c:d])]
    return found


def _quietest(loudness: NDArray[np.float32], a: _Span, b: _Span) -> int:
    """Returns the frame at which one word gives way to the next."""
    return a.end + int(loudness[a.end : b.first].argmin()) if a.end < b.first else b.first
