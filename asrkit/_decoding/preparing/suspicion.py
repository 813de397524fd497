"""Turns a difference between a text and a model's transcript into a suspicion, from 0 to 1.

A mishearing keeps most of the letters, tends to spread over several words, and leaves the text
nearly as likely as the transcript. A wrong text does none of that.
"""

import math
import statistics
from collections.abc import Sequence

from asrkit._decoding.preparing.comparison import Block, size

LIKELY_WRONG = 0.5

_EVEN_NATS = 6.0  # The weighted evidence at which the suspicion is a half.
_MOST_SHARING_WORDS = 4
_NATS_PER_LETTER = 4.0  # The usual evidence, for want of a model that scores texts.
_MOST_NATS = 1000.0
_FAR_LETTERS, _FAR_SHARE = 14, 0.55


def needs_evidence(block: Block) -> bool:
    """Returns whether a difference is more than one letter of a long word."""
    return block.distance > 1 or block.letters < 6


def is_beyond_mishearing(block: Block) -> bool:
    """Returns whether several words differ so much that no model need be asked."""
    return block.distance > max(_FAR_LETTERS, _FAR_SHARE * block.letters)


def suspicion(block: Block, confidences: Sequence[float], nats: float | None) -> float:
    """Weighs a difference, given the model's confidence in its own words there.

    `nats` is how much lower the log likelihood is with the reference's words in their place.
    """
    if nats is None or math.isnan(nats):
        nats = _NATS_PER_LETTER * block.distance * statistics.fmean(confidences or [1])
    share = block.distance / max(block.letters, block.distance)
    replaced = min(size(block.ref), size(block.hyp), _MOST_SHARING_WORDS)
    evidence = min(max(nats, 0), _MOST_NATS) * share / (replaced + 1)
    return evidence / (evidence + _EVEN_NATS)


def of_row(suspicions: Sequence[float]) -> float:
    """Combines the suspicions of a row's differences. Many slight ones do not make a grave one."""
    odds = math.hypot(*(each / (1 - each) for each in suspicions))
    return odds / (1 + odds)
