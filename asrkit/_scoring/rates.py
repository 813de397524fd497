"""Word and character error rates."""

import collections
from collections.abc import Sequence

from asrkit.ops._edit_distance import align, edit_distance


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    """Returns the WER and CER of a whole set, as fractions, and the counts behind the WER.

    Spaces count as characters. A set with no words at all is given the length 1, as in jiwer.
    """
    edits: collections.Counter[str] = collections.Counter()
    words = characters = character_errors = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        ref, hyp = reference.split(), hypothesis.split()
        edits.update(align(ref, hyp))
        character_errors += edit_distance(" ".join(ref), " ".join(hyp))
        words += len(ref)
        characters += len(" ".join(ref))
    return {
        "wer": (edits["S"] + edits["D"] + edits["I"]) / max(words, 1),
        "cer": character_errors / max(characters, 1),
        "substitutions": edits["S"],
        "deletions": edits["D"],
        "insertions": edits["I"],
        "words": words,
    }


def aligned(reference: str, hypothesis: str, by_character: bool) -> list[tuple[str, str]]:
    """Returns aligned (ref, hyp) pairs of words or characters, with "" where one is missing."""
    ref, hyp = (list(text) if by_character else text.split() for text in (reference, hypothesis))
    ref_tokens, hyp_tokens = iter(ref), iter(hyp)
    return [
        ("" if edit == "I" else next(ref_tokens), "" if edit == "D" else next(hyp_tokens))
        for edit in align(ref, hyp)
    ]
