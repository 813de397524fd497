"""Paired permutation tests of whether systems' errors on one set differ by more than chance."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEVEL = 0.05
_DRAWS = 10_000
_FEWEST_SPEAKERS = 9  # With fewer, even a gain for each of them could seem to be chance.
_FEWEST_UTTERANCES = 12
_MOST_UNITS = 500  # More are tested in this many blocks, which are independent too.

Counts = NDArray[np.int64]


class PairedTest(NamedTuple):
    """How often chance gives such a difference, if `units` of this kind are independent."""

    p_value: float
    unit: Literal["speakers", "utterances", "errors"]
    units: int

    @property
    def is_beyond_chance(self) -> bool:
        return self.p_value < _LEVEL

    def describe(self) -> str:
        """Returns words such as "p = 0.03 over 12 speakers"."""
        value = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.2g}"
        return f"p {value} over {self.units:,} {self.unit}"


def paired_tests(
    gains: Counts, lengths: Counts, speakers: Sequence[str] = (), two_sided: bool = False
) -> list[PairedTest]:
    """Tests whether each of several systems gains on a baseline, allowing for their number.

    `gains` are the baseline's errors less each system's, [systems, utterances], and `lengths` are
    the references'. A speaker's utterances count as one, if there are enough speakers. The few
    utterances of a tiny set could show nothing, so there each error counts as one.
    """
    unit: Literal["speakers", "utterances", "errors"] = "utterances"
    if (voices := _speaker_numbers(speakers, lengths)) is not None:
        unit, gains = "speakers", _summed(gains, voices)
    elif gains.shape[1] < _FEWEST_UTTERANCES:
        single = [np.sign(x) * (np.arange(abs(x).max())[:, None] < abs(x)) for x in gains.T]
        unit, gains = "errors", np.concatenate([np.zeros([0, len(gains)], np.int64), *single]).T
    return [PairedTest(p, unit, gains.shape[1]) for p in _sign_flips(gains, two_sided).tolist()]


def _speaker_numbers(speakers: Sequence[str], lengths: Counts) -> Counts | None:
    """Numbers each utterance's speaker, unless a few speakers have nearly all of the words."""
    if not any(speakers):
        return None
    numbers: dict[str | int, int] = {}
    voices = np.array(
        [numbers.setdefault(x or row, len(numbers)) for row, x in enumerate(speakers)]
    )
    shares = np.bincount(voices, lengths) / max(lengths.sum(), 1)
    effective = 1 / max(float(np.sum(shares**2)), 1 / len(shares))  # Kish's effective number.
    return voices if effective > _FEWEST_SPEAKERS - 1e-6 else None


def _summed(gains: Counts, groups: Counts) -> Counts:
    return np.array([np.bincount(groups, each) for each in gains], np.int64)


def _sign_flips(gains: Counts, two_sided: bool) -> NDArray[np.float64]:
    """Returns how often random signs give any system each one's standardised total, [systems].

    Taking the largest over the systems is Westfall and Young's correction for multiple tests.
    """
    if gains.shape[1] > _MOST_UNITS:
        gains = _summed(gains, np.arange(gains.shape[1]) % _MOST_UNITS)
    scaled = gains / np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), 1)
    signs = 2 * np.random.default_rng(0).integers(2, size=[_DRAWS, gains.shape[1]], dtype=np.int8)
    drawn, found = (signs - 1) @ scaled.T, scaled.sum(axis=1)
    if two_sided:
        drawn, found = abs(drawn), abs(found)
    as_large = (drawn.max(axis=1, keepdims=True) >= found - 1e-9).sum(axis=0)
    return (as_large + 1) / (_DRAWS + 1)
