"""Adds pieces to a BPE tokenizer.json for the characters that it lacks."""

import collections
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_MOST_WORDS = 10_000  # The commonest, from which merges are learned.


def lacking_characters(texts: Iterable[str], can_spell: Callable[[str], bool]) -> list[str]:
    """Returns the characters of these texts that need new tokens, the commonest first.

    They are in the form that tokenizers give them, NFKC, and each letter comes in both cases.
    """
    counts = collections.Counter[str]()
    for text in texts:
        counts.update(unicodedata.normalize("NFKC", text))
    lacking = [each for each, _ in counts.most_common() if not can_spell(each)]
    cases = (other for each in lacking for other in (each.lower(), each.upper()))
    return list(dict.fromkeys([*lacking, *(x for x in cases if len(x) == 1 and not can_spell(x))]))


def add_merges(
    content: dict[str, Any],
    texts: Iterable[str],
    pieces_of: Callable[[str], list[str]],
    new: Sequence[str],
    count: int,
) -> None:
    """Learns up to `count` merges by BPE. Each has a `new` character, so no other text changes."""
    counts = collections.Counter(
        word for text in texts for word in (text.lower() if text.isupper() else text).split()
    )
    words = [(pieces_of(word), times) for word, times in counts.most_common(_MOST_WORDS)]
    mergeable, vocabulary, merges = set(new), content["model"]["vocab"], content["model"]["merges"]
    as_text = bool(merges) and isinstance(merges[0], str)
    for _ in range(count):
        pairs = collections.Counter[tuple[str, str]]()
        for pieces, times in words:
            for pair in itertools.pairwise(pieces):
                if (pair[0] in mergeable or pair[1] in mergeable) and _is_in_word(pair):
                    pairs[pair] += times
        if not pairs or pairs[best := max(pairs, key=pairs.__getitem__)] < 2:
            return
        if (piece := "".join(best)) not in mergeable:
            vocabulary[piece] = len(vocabulary)
        mergeable.add(piece)
        merges.append(" ".join(best) if as_text else list(best))
        words = [(_merged(x, best) if best[0] in x else x, times) for x, times in words]


def _is_in_word(pair: tuple[str, str]) -> bool:
    """Returns whether two pieces meet between letters, or after the mark for a space."""
    left, right = pair[0][-1], pair[1][0]
    kinds = unicodedata.category(left)[0], unicodedata.category(right)[0]
    return (left == "\u2581" or kinds[0] in "LM") and kinds[1] in "LM"


def _merged(pieces: list[str], pair: tuple[str, str]) -> list[str]:
    merged: list[str] = []
    for piece in pieces:
        if merged and (merged[-1], piece) == pair:
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged
