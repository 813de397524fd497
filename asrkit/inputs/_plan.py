"""Which utterances make each batch: a pure function of their lengths, a seed and the step."""

import abc
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit.corpus._strings import Rows


class Choice(NamedTuple):
    """A step's utterances, shortest first."""

    rows: Rows
    variants: NDArray[np.int64]  # Which of its lengths each utterance has this time.
    seeds: NDArray[np.int64]  # For each utterance's augmentation.


class Plan(abc.ABC):
    """Sorts the utterances anew in each epoch, and deals them into batches of fixed sizes.

    All epochs have the same number of steps, so any step is found without replaying others.
    """

    def __init__(
        self, lengths: NDArray[np.int64], bounds: Rows, seed: int, sorted_epochs: int
    ) -> None:
        """`lengths` is [variants, utterances]. A variant is, say, a speed."""
        self._lengths, self._bounds, self._seed = lengths, bounds, seed
        self._sorted_epochs = sorted_epochs
        self.steps_per_epoch = len(bounds) - 1
        self._cached: tuple[int, Choice, Rows] | None = None

    def __getitem__(self, step: int) -> Choice:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._cached is None or self._cached[0] != epoch:
            self._cached = (epoch, *self._deal(epoch))
        _, dealt, batch_order = self._cached
        span = slice(*self._bounds[batch_order[position] :][:2])
        order = np.argsort(self._lengths[dealt.variants[span], dealt.rows[span]], kind="stable")
        return Choice(*(column[span][order] for column in dealt))

    @abc.abstractmethod
    def _sort_keys(self, rows: Rows, variants: Rows, draws: NDArray[np.float64]) -> Rows:
        """Returns what an epoch is sorted by. `draws` are random numbers from 0 to 1."""

    def _deal(self, epoch: int) -> tuple[Choice, Rows]:
        """Returns an epoch's utterances in sorted order, and the order of its batches."""
        # RandomState, because NumPy promises that its stream never changes.
        random = np.random.RandomState([self._seed, epoch % 2**32, epoch // 2**32])
        num_variants, count = self._lengths.shape
        rows = random.permutation(count)  # Separates utterances of equal length.
        variants = np.asarray(random.randint(num_variants, size=count))
        keys = self._sort_keys(rows, variants, np.asarray(random.random_sample(count)))
        order = np.argsort(keys, kind="stable")
        seeds = np.asarray(random.randint(2**63, size=count, dtype=np.int64))
        batch_order = random.permutation(self.steps_per_epoch)
        if epoch < self._sorted_epochs:
            batch_order.sort()
        return Choice(rows[order], variants[order], seeds), batch_order


class BatchPlan(Plan):
    """Batches whose count times their longest length never passes `budget`.

    The batch sizes are fixed for lengths that are stretched by `jitter`. Each epoch sorts the
    utterances by a randomly stretched length. The i-th of them is then no longer than the i-th was
    when the sizes were fixed, so the budget holds.
    """

    def __init__(
        self,
        lengths: NDArray[np.int64],
        budget: int,
        jitter: float,
        seed: int,
        sorted_epochs: int = 0,
    ) -> None:
        """`lengths` is [variants, utterances], and none may be over `budget`."""
        self._budget, self._jitter = budget, jitter
        bounds = partition(np.sort(self._stretch(lengths.max(axis=0), 1.0)), budget)
        super().__init__(lengths, bounds, seed, sorted_epochs)

    def _sort_keys(self, rows: Rows, variants: Rows, draws: NDArray[np.float64]) -> Rows:
        return self._stretch(self._lengths[variants, rows], draws)

    def _stretch(self, lengths: NDArray[np.int64], draws: float | NDArray[np.float64]) -> Rows:
        return np.minimum(lengths * (1 + self._jitter * draws), self._budget).astype(np.int64)


class BucketPlan(Plan):
    """Lingvo's batches: up to `limits[k]` utterances, drawn at random from those of bucket k."""

    def __init__(
        self,
        lengths: NDArray[np.int64],
        buckets: Rows,
        limits: Sequence[int],
        seed: int,
        sorted_epochs: int = 0,
    ) -> None:
        self._buckets = buckets
        edges = np.searchsorted(np.sort(buckets), np.arange(len(limits) + 1))
        starts = [np.arange(edges[k], edges[k + 1], limit) for k, limit in enumerate(limits)]
        super().__init__(lengths, np.concatenate([*starts, edges[-1:]]), seed, sorted_epochs)

    def _sort_keys(self, rows: Rows, variants: Rows, draws: NDArray[np.float64]) -> Rows:
        return self._buckets[rows]


class VariantPlan:
    """A BucketPlan in which an utterance's bucket depends on the variant that is played.

    For all epochs to have the same steps, a turn of as many epochs as there are variants plays
    each variant of each utterance once.
    """

    def __init__(
        self,
        lengths: NDArray[np.int64],
        buckets: NDArray[np.int64],
        limits: Sequence[int],
        seed: int,
        sorted_epochs: int = 0,
    ) -> None:
        variants, self._count = lengths.shape
        sorted_turns = math.ceil(sorted_epochs / variants)
        self._turns = BucketPlan(
            lengths.reshape(1, -1), buckets.ravel(), limits, seed, sorted_turns
        )
        self.steps_per_epoch = self._turns.steps_per_epoch / variants

    def __getitem__(self, step: int) -> Choice:
        items, _, seeds = self._turns[step]
        return Choice(items % self._count, items // self._count, seeds)


class MixedPlan:
    """Gives the steps to several plans in turn, each as evenly as its weight allows."""

    def __init__(self, parts: Sequence[tuple[Rows, Plan | VariantPlan, float]]) -> None:
        """Each of `parts` is a corpus's rows, the plan over them, and its weight."""
        self._parts = parts
        weights = [Fraction(weight) for _, _, weight in parts]
        self._shares = [weight / sum(weights[k:]) for k, weight in enumerate(weights)]
        self.steps_per_epoch = sum(plan.steps_per_epoch for _, plan, _ in parts)

    def __getitem__(self, step: int) -> Choice:
        """Returns a step. The first plan takes its share of all, the next its share of the rest."""
        for (rows, plan, _), share in zip(self._parts, self._shares, strict=True):
            taken = math.floor(step * share)
            if math.floor((step + 1) * share) > taken:
                choice = plan[taken]
                return choice._replace(rows=rows[choice.rows])
            step -= taken
        raise AssertionError("the last share is 1")


def partition(ascending: NDArray[np.int64], budget: int) -> Rows:
    """Returns the bounds of the fewest batches that, padded, each fit `budget`.

    A length above it goes alone.
    """
    bounds = [len(ascending)]
    while bounds[-1] > 0:
        count = max(budget // max(int(ascending[bounds[-1] - 1]), 1), 1)
        bounds.append(max(bounds[-1] - count, 0))
    return np.array(bounds[::-1])
