"""Word, character and mixed error rates."""

import collections
from collections.abc import Iterator, Sequence
from typing import Literal

from asrkit._text.writing_systems import is_code_switched, is_unspaced, part_words
from asrkit.ops._edit_distance import align, edit_distance

Rate = Literal["wer", "cer", "mer"]
RATES: tuple[Rate, ...] = ("wer", "mer", "cer")


def leading_rate(references: Sequence[str]) -> Rate:
    """Returns the rate that suits the script of these texts."""
    return "mer" if is_code_switched(references) else "cer" if is_unspaced(references) else "wer"


def units_of(text: str, rate: Rate) -> Sequence[str]:
    """Returns what a rate counts: words, characters, or words with each Han character as one."""
    words = (part_words(text) if rate == "mer" else text).split()
    return " ".join(words) if rate == "cer" else words


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    """Returns the WER and CER of a whole set, as fractions, and the counts behind the WER.

    Spaces count as characters. A set with no words at all is given the length 1, as in jiwer.
    """
    edits: collections.Counter[str] = collections.Counter()
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        edits.update(align(reference.split(), hypothesis.split()))
    return word_figures(edits, error_rate(references, hypotheses, "cer"))


def word_figures(edits: collections.Counter[str], cer: float) -> dict[str, float]:
    """Returns the figures of `error_rates`, given how often each letter of `align` occurs."""
    words = edits.total() - edits["I"]
    return {
        "wer": (edits["S"] + edits["D"] + edits["I"]) / max(words, 1),
        "cer": cer,
        "substitutions": edits["S"],
        "deletions": edits["D"],
        "insertions": edits["I"],
        "words": words,
    }


def error_rate(references: Sequence[str], hypotheses: Sequence[str], rate: Rate) -> float:
    """Returns one rate of a whole set, as a fraction."""
    errors = length = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        ref = units_of(reference, rate)
        errors += edit_distance(ref, units_of(hypothesis, rate))
        length += len(ref)
    return errors / max(length, 1)


def aligned(reference: str, hypothesis: str, by_character: bool) -> list[tuple[str, str]]:
    """Returns aligned (ref, hyp) pairs of words or characters, with "" where one is missing."""
    ref, hyp = (text if by_character else text.split() for text in (reference, hypothesis))
    return list(pairs_of(ref, hyp, align(ref, hyp)))


def pairs_of(ref: Sequence[str], hyp: Sequence[str], edits: str) -> Iterator[tuple[str, str]]:
    """Yields the (ref, hyp) pair of each of `align`'s edits."""
    ref_units, hyp_units = iter(ref), iter(hyp)
    for edit in edits:
        yield "" if edit == "I" else next(ref_units), "" if edit == "D" else next(hyp_units)
