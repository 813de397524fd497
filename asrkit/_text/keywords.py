"""Finds keywords in transcripts."""

from collections.abc import Iterable

from asrkit._text.normalization import normalize


def keywords_in(text: str, keywords: Iterable[str]) -> list[str]:
    """Returns the keywords that a text has as whole words, in any case and punctuation."""
    words, found = normalize(text).split(), []
    for keyword in keywords:
        own = normalize(keyword).split() or [keyword]
        found += [(at, keyword) for at in range(len(words)) if words[at : at + len(own)] == own]
    return [keyword for _, keyword in sorted(found)]
