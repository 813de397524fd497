"""Training steps whose utterances a task's packer has joined into windows."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Batch, Example, Feed, HostShare, Packer, Padded, Step
from asrkit.core._input import OnLost


class WindowRoom(NamedTuple):
    """The durations that set how many windows a device takes at once."""

    window_seconds: float
    replica_seconds: float  # Its share of a step.
    micro_batch_seconds: float

    @property
    def most_windows(self) -> int:
        seconds = min(self.micro_batch_seconds, self.replica_seconds + self.window_seconds)
        return max(int(seconds / self.window_seconds + 1e-6), 1)


class PackedFeed(Feed):
    """Packs this host's part of each of another feed's steps, and deals the windows anew."""

    def __init__(
        self, feed: Feed, packer: Packer, share: HostShare, room: WindowRoom, seed: int
    ) -> None:
        """`feed` was made for one device on each host."""
        self._feed, self._packer, self._share = feed, packer, share
        self._room, self._most_windows, self._seed = room, room.most_windows, seed
        self.unusable = feed.unusable

    def with_micro_batch_seconds(self, seconds: float) -> Feed:
        room = self._room._replace(micro_batch_seconds=seconds)
        return PackedFeed(self._feed, self._packer, self._share, room, self._seed)

    def steps(self, numbers: Iterable[int], on_lost: OnLost) -> Generator[Step, None, None]:
        ours, theirs = itertools.tee(numbers)
        with contextlib.closing(self._feed.steps(theirs, on_lost)) as steps:
            for number, step in zip(ours, steps, strict=True):
                utterances = list(itertools.chain(*map(examples_of, step.batches)))
                # In an order that does not depend on how the step was split.
                utterances.sort(key=lambda each: (len(each.features), list(each.labels)))
                random = np.random.RandomState(
                    [self._seed, self._share.host, *divmod(number, 2**32)]
                )
                windows = self._packer.pack(utterances, random) if utterances else []
                size = min(-(-len(windows) // self._share.devices), self._most_windows) or 1
                parts = [windows[at : at + size] for at in range(0, len(windows), size)]
                batches = list(map(self._batch_of, parts))
                yield step._replace(batches=batches, counts=list(map(len, parts)))

    def costliest_batch(self) -> Batch:
        window = self._packer.costliest(examples_of(self._feed.costliest_batch())[0].columns)
        return self._batch_of([window] * self._most_windows)

    def example_features(self) -> dict[str, NDArray[np.float32]]:
        return self._feed.example_features()

    def _batch_of(self, windows: list[Example]) -> Batch:
        frames = tokens = 0
        if self._share.static:
            windows = windows + windows[:1] * (self._most_windows - len(windows))
            frames, tokens = self._packer.window_frames, self._packer.window_tokens
        with tf.device("CPU"):
            return Batch(
                padded([each.features for each in windows], frames),
                padded([np.array(each.labels, np.int32) for each in windows], tokens),
                {
                    name: tf.constant(np.stack([each.columns[name] for each in windows]))
                    for name in windows[0].columns
                },
            )


def examples_of(batch: Batch) -> list[Example]:
    """Returns the rows of a batch, without their padding."""
    columns = {name: each.numpy() for name, each in batch.columns.items()}
    return [
        Example(features, labels.tolist(), {name: each[row] for name, each in columns.items()})
        for row, (features, labels) in enumerate(
            zip(unpadded(batch.features), unpadded(batch.labels), strict=True)
        )
    ]


def unpadded(x: Padded) -> list[NDArray[np.float32]]:
    return [row[:length] for row, length in zip(*map(np.asarray, x), strict=True)]


def padded(rows: Sequence[NDArray[np.generic]], least: int = 0) -> Padded:
    """Returns rows as a batch, with zeros up to the longest one's length, or up to `least`."""
    lengths = list(map(len, rows))
    values = np.zeros([len(rows), max(least, *lengths), *rows[0].shape[1:]], rows[0].dtype)
    for target, row in zip(values, rows, strict=True):
        target[: len(row)] = row
    return Padded(tf.constant(values), tf.constant(lengths))
