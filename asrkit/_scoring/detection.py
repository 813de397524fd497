"""A keyword spotter's misses against its false accepts."""

import collections
from collections.abc import Sequence

from asrkit._text.transcripts import Word

LEAST_CONFIDENCE = 0.05  # Of the hits that are counted at all.
_RATES = (0.5, 1, 2, 5, 10, 100)  # False accepts an hour.


def detection_figures(
    expected: Sequence[Sequence[str]],
    hits: Sequence[Sequence[Word]],
    hours: float,
    threshold: float,
) -> dict[str, float]:
    """Returns the share of misses and the false accepts an hour at a threshold, and their curve.

    A hit is right if its recording has that keyword, and no surer hit has taken it.
    """
    right, wrong = list[float](), list[float]()
    for keywords, found in zip(expected, hits, strict=True):
        left = collections.Counter(keywords)
        for hit in sorted(found, key=lambda each: -each.confidence):
            (right if left[hit.word] > 0 else wrong).append(hit.confidence)
            left[hit.word] -= 1
    wrong.sort(reverse=True)
    total = sum(map(len, expected))

    def misses(least: float) -> float:
        return (total - sum(each >= least for each in right)) / max(total, 1)

    figures = {
        "misses": misses(threshold),
        "false_accepts_an_hour": sum(each >= threshold for each in wrong) / max(hours, 1e-9),
        "hours": hours,
    }
    for rate in _RATES:
        allowed = int(rate * hours)
        least = round(wrong[allowed] + 1e-4, 4) if allowed < len(wrong) else LEAST_CONFIDENCE
        figures |= {f"misses_at/{rate}": misses(least), f"threshold_at/{rate}": least}
    return figures
