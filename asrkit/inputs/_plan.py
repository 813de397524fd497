"""Which utterances make each batch: a pure function of their lengths, a seed and the step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit.corpus._index import Rows


class Choice(NamedTuple):
    """A step's utterances, shortest first."""

    rows: Rows
    variants: NDArray[np.int64]  # Which of its lengths each utterance has this time.
    seeds: NDArray[np.int64]  # For each utterance's augmentation.


class BatchPlan:
    """Batches whose count times their longest length never passes `budget`.

    The batch sizes are fixed once, for lengths that are stretched by `jitter`. Each epoch sorts
    the utterances by a randomly stretched length, and deals them into batches of those sizes. The
    i-th of them is then no longer than the i-th was when the sizes were fixed, so the budget
    holds. All epochs have the same number of steps, so any step is found without replaying others.
    """

    def __init__(self, lengths: NDArray[np.int64], budget: int, jitter: float, seed: int) -> None:
        """`lengths` is [variants, utterances], at most `budget`. A variant is, say, a speed."""
        self._lengths, self._budget, self._jitter, self._seed = lengths, budget, jitter, seed
        self._bounds = partition(np.sort(self._stretch(lengths.max(axis=0), 1.0)), budget)
        self.steps_per_epoch = len(self._bounds) - 1
        self._cached: tuple[int, Choice, Rows] | None = None

    def __getitem__(self, step: int) -> Choice:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._cached is None or self._cached[0] != epoch:
            self._cached = (epoch, *self._deal(epoch))
        _, dealt, batch_order = self._cached
        span = slice(*self._bounds[batch_order[position] :][:2])
        order = np.argsort(self._lengths[dealt.variants[span], dealt.rows[span]], kind="stable")
        return Choice(*(column[span][order] for column in dealt))

    def _stretch(self, lengths: NDArray[np.int64], share: float | NDArray[np.float64]) -> Rows:
        return np.minimum(lengths * (1 + self._jitter * share), self._budget).astype(np.int64)

    def _deal(self, epoch: int) -> tuple[Choice, Rows]:
        # RandomState, because NumPy promises that its stream never changes.
        random = np.random.RandomState([self._seed, epoch % 2**32, epoch // 2**32])
        num_variants, count = self._lengths.shape
        rows = random.permutation(count)  # Parts utterances of equal length.
        variants = np.asarray(random.randint(num_variants, size=count))
        keys = self._stretch(self._lengths[variants, rows], random.random_sample(count))
        order = np.argsort(keys, kind="stable")
        seeds = np.asarray(random.randint(2**63, size=count, dtype=np.int64))
        return Choice(rows[order], variants[order], seeds), random.permutation(self.steps_per_epoch)


def partition(ascending: NDArray[np.int64], budget: int) -> Rows:
    """The bounds of the fewest runs that each fit `budget`. A length above it goes alone."""
    bounds = [len(ascending)]
    while bounds[-1] > 0:
        count = max(budget // max(int(ascending[bounds[-1] - 1]), 1), 1)
        bounds.append(max(bounds[-1] - count, 0))
    return np.array(bounds[::-1])
