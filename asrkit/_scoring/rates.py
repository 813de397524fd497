"""Word and character error rates."""

import collections
from collections.abc import Sequence

from asrkit.ops._edit_distance import align, edit_distance


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    """Errors over the whole set, divided by its length. Spaces count as characters.

    A set with no words at all is given the length 1, as in jiwer.
    """
    edits: collections.Counter[str] = collections.Counter()
    words = characters = character_errors = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        said, heard = reference.split(), hypothesis.split()
        edits.update(align(said, heard))
        character_errors += edit_distance(" ".join(said), " ".join(heard))
        words += len(said)
        characters += len(" ".join(said))
    return {
        "wer": (edits["S"] + edits["D"] + edits["I"]) / max(words, 1),
        "cer": character_errors / max(characters, 1),
        "substitutions": edits["S"],
        "deletions": edits["D"],
        "insertions": edits["I"],
        "words": words,
    }


def aligned(reference: str, hypothesis: str, by_character: bool) -> list[tuple[str, str]]:
    """Each word or character with its counterpart, which is "" where there is none."""
    said, heard = (list(text) if by_character else text.split() for text in (reference, hypothesis))
    left, right = iter(said), iter(heard)
    return [
        ("" if edit == "I" else next(left), "" if edit == "D" else next(right))
        for edit in align(said, heard)
    ]
