"""Keeps a long recording in one language, until it clearly changes to another."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

from asrkit._decoding.windowing import Window, cut_in_pieces
from asrkit._text.transcripts import Transcript

_log = logging.getLogger(__name__)

_PIECE_SECONDS = 8  # Around a change of language.
_LEAST_BYTES = 25  # Of text. A word or two says nothing about what follows.

DecodeWindows = Callable[[Sequence[Window], str | None], list[Transcript]]
"""Transcribes windows that are probably in the given language."""


def in_steady_language(
    windows: Iterator[Window], rate: int, decode: DecodeWindows, batch_size: int
) -> Iterator[tuple[Window, Transcript]]:
    """Yields each window with its transcript. The batch size changes nothing but the speed.

    A window is expected to be in the language of the last one that had some words. Where that
    changes, the two windows are decoded again in short pieces, since Whisper would translate the
    lesser part of a window that has both languages.
    """
    language, size, warned = None, 1, set[str | None]()
    waiting: list[Window] = []
    held: list[tuple[Window, Transcript]] = []  # The last one, which a change would still affect.
    while waiting := [*waiting, *itertools.islice(windows, max(size - len(waiting), 0))]:
        batch, size = waiting[:size], min(2 * size, batch_size)
        for window, found in zip(batch, decode(batch, language), strict=True):
            del waiting[0]
            is_new = _sets_language(found) and found.language != language
            if not (is_new and language):
                yield from held
                held = [(window, found)]
            else:
                for piece in _pieces([*(each for each, _ in held), window], rate):
                    (found,) = decode([piece], language)
                    if _sets_language(found) and found.language != language:
                        if found.language not in warned:
                            _warn_of_change(language, found.language, piece.start)
                        warned.add(language := found.language)
                    yield piece, found
                held = []
            if is_new:  # The rest of the batch was decoded with the wrong expectation.
                language, size = language or found.language, 2 if batch_size > 1 else 1
                break
    yield from held


def _sets_language(found: Transcript) -> bool:
    return bool(found.language) and len(found.text.encode()) >= _LEAST_BYTES


def _pieces(windows: Sequence[Window], rate: int) -> Iterator[Window]:
    for window in windows:
        for start, end, samples in cut_in_pieces(window.samples, rate, _PIECE_SECONDS):
            yield Window(round(window.start + start, 6), round(window.start + end, 6), samples)


def _warn_of_change(old: str | None, new: str | None, seconds: float) -> None:
    _log.warning(
        "the language seems to change from %s to %s at %d:%02d. If it does not, give --language.",
        *(old, new, *divmod(seconds, 60)),
    )
