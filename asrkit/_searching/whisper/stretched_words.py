"""Shortens the words that Whisper's alignment has stretched over music or noise."""

import dataclasses

from asrkit._text.punctuation import ends_clause
from asrkit._text.tags import without_tags
from asrkit._text.transcripts import Transcript

_SLOWEST_BASE, _SLOWEST_LETTER = 1.2, 0.15  # Seconds: no word takes longer than these give.
_USUAL_BASE, _USUAL_LETTER = 0.2, 0.06


def without_stretched_words(found: Transcript) -> Transcript:
    """Gives a word of an impossible length a usual one.

    The alignment hands every frame to some token, and loudness takes back only the silent ones. The
    first word of a clause gets what lies before it, and any other what follows.
    """
    if without_tags(found.text) != found.text:  # A tag is meant to fill its pause.
        return found
    words = list(found.words)
    for at, word in enumerate(found.words):
        if word.end - word.start > _SLOWEST_BASE + _SLOWEST_LETTER * len(word.word):
            usual = _USUAL_BASE + _USUAL_LETTER * len(word.word)
            if at == 0 or ends_clause(words[at - 1].word):
                words[at] = dataclasses.replace(word, start=round(word.end - usual, 3))
            else:
                words[at] = dataclasses.replace(word, end=round(word.start + usual, 3))
    return dataclasses.replace(found, words=tuple(words))
