"""Divides long recordings at quiet moments, so that work on them can be saved along the way."""

import numpy as np

from asrkit._decoding.windowing import quietest_sample
from asrkit.corpus import _audio
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index
from asrkit.corpus._native import Unreadable
from asrkit.corpus._strings import Rows

STRETCH_SECONDS = 300
_SEARCH_SHARE = 0.05  # Of a stretch, in which its end is sought.


def in_stretches(corpus: Index) -> tuple[Index, Rows]:
    """Returns a row for each stretch of about five minutes, and the row that each is from."""
    counts = np.maximum(np.round(corpus.seconds / STRETCH_SECONDS).astype(np.int64), 1)
    counts[list(corpus.known_problems())] = 1
    rows = np.repeat(np.arange(len(corpus)), counts)
    starts, sizes = corpus.starts[rows], corpus.num_samples[rows]
    for row in np.flatnonzero(counts > 1).tolist():
        clip, count = Clip.of(corpus, row), int(counts[row])
        cuts = [_quiet_before(clip, clip.num_samples * n // count) for n in range(1, count)]
        own = slice(first := int(np.searchsorted(rows, row)), first + count)
        starts[own] = max(clip.start, 0) + np.array([0, *cuts])
        sizes[own] = np.diff([0, *cuts, clip.num_samples])
    return corpus.take(rows).replace(starts=starts, num_samples=sizes), rows


def _quiet_before(clip: Clip, end: int) -> int:
    """Returns the quietest sample of the seconds before `end`, counted from the clip's start."""
    size = int(_SEARCH_SHARE * STRETCH_SECONDS * clip.sample_rate)
    try:
        samples = _audio.read(
            clip._replace(start=max(clip.start, 0) + end - size, num_samples=size)
        )
    except Unreadable:  # Decoding it will say so.
        return end
    margin = size // 20  # A quiet moment at the very edge may be part of a word.
    return end - size + quietest_sample(samples, clip.sample_rate, margin, size - margin)
