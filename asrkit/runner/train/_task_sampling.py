"""Which task each step of a run trains, and the feed that takes turns between theirs."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable, Mapping
from fractions import Fraction

from asrkit._store.multi_task import task_names
from asrkit.core import Batch, Feed, RunParams, Step
from asrkit.core._input import OnLost
from asrkit.core._multi_task import MAIN
from asrkit.inputs._feed import SpeechFeed


class TaskSampler:
    """Deals the steps to the tasks by their weights, as evenly as can be and with no state."""

    def __init__(self, p: RunParams) -> None:
        names = task_names(p)
        weights = [Fraction(1 if name == MAIN else p.other_tasks[name].weight) for name in names]
        # The first task takes its share of all steps, and the next its share of the rest.
        self._shares = {name: weights[k] / sum(weights[k:]) for k, name in enumerate(names)}

    def __getitem__(self, step: int) -> tuple[str, int]:
        """Returns the task of a step, counted from 0, and how many steps it had before."""
        for name, share in self._shares.items():
            taken = math.floor(step * share)
            if math.floor((step + 1) * share) > taken:
                return name, taken
            step -= taken
        raise AssertionError("the last share is 1")


class TaskFeeds:
    """The training steps of a run, each from the feed of its task."""

    def __init__(
        self, p: RunParams, feeds: Mapping[str, Feed], on_lost: Mapping[str, OnLost]
    ) -> None:
        self._sampler, self.feeds, self._on_lost = TaskSampler(p), dict(feeds), on_lost

    def costliest_batches(self) -> dict[str, Batch]:
        """Returns, for each task, a batch of zeros in the shape that needs the most memory."""
        return {name: feed.costliest_batch() for name, feed in self.feeds.items()}

    def device_features(self) -> dict[str, Callable[[Batch], Batch]]:
        """Returns what computes the features in the step, for the tasks whose batches lack them."""
        speech = {name: x for name, x in self.feeds.items() if isinstance(x, SpeechFeed)}
        return {name: x.device_features for name, x in speech.items() if x.device_features}

    def steps(self, numbers: range) -> Generator[Step, None, None]:
        """Yields these steps, counted from 0. A step's `epochs` are those of its own task."""
        with contextlib.ExitStack() as stack:
            streams = {
                name: stack.enter_context(
                    contextlib.closing(feed.steps(self._own(name, numbers), self._on_lost[name]))
                )
                for name, feed in self.feeds.items()
            }
            for number in numbers:
                yield next(streams[self._sampler[number][0]])

    def _own(self, name: str, numbers: range) -> Iterable[int]:
        """Returns the steps of one task among these, as its own feed numbers them."""
        turns = map(self._sampler.__getitem__, numbers)
        return (own for task, own in turns if task == name)
