"""Makes case and punctuation agree across the seam of two windows that were decoded apart."""

import dataclasses
from collections.abc import Container, Iterable, Iterator

from asrkit._decoding.windowing import Window
from asrkit._text.letter_case import lower, upper
from asrkit._text.punctuation import ends_sentence, said_span
from asrkit._text.transcripts import Transcript, Word

_LONGEST_PAUSE_SECONDS = 1  # Within a sentence.


def with_sentences_joined(
    windows: Iterable[tuple[Window, Transcript]],
) -> Iterator[tuple[Window, Transcript]]:
    """Yields each window's transcript once the next is known, with the words at its edges mended.

    A model tends to start a window with a capital and end it with a full stop. So where it did
    only one of those at a short pause, it heard that the sentence goes on.
    """
    held, written = None, set[str]()
    for window, found in windows:
        written.update(each.word[slice(*said_span(each.word))] for each in found.words)
        if held and held[1].words and found.words and window.start >= held[0].end:
            (*others, last), (first, *rest) = held[1].words, found.words
            pause = window.start + first.start - (held[0].start + last.end)
            left, right = _agreeing(last.word, first.word, pause, written, found.language)
            held = held[0], dataclasses.replace(held[1], words=(*others, _as(last, left)))
            found = dataclasses.replace(found, words=(_as(first, right), *rest))
        if held:
            yield held
        held = window, found
    if held:
        yield held


def _agreeing(
    left: str, right: str, pause: float, written: Container[str], language: str | None
) -> tuple[str, str]:
    """Returns the words at a seam. One that was never `written` small may be a name."""
    has_ended, is_short = ends_sentence(left, ""), pause < _LONGEST_PAUSE_SECONDS
    if has_ended and right[0].islower() and right == lower(right, language):
        if is_short and left.endswith(".") and left.rstrip("."):
            return left.rstrip("."), right
        return left, upper(right[0], language) + right[1:]
    small = lower(right[0], language) + right[1:]
    if not has_ended and is_short and small[slice(*said_span(small))] in written:
        return left, small
    return left, right


def _as(word: Word, text: str) -> Word:
    return dataclasses.replace(word, word=text)
