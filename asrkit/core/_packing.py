"""The contract of a task that trains on windows, each of which holds several utterances."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit.core._features import FeatureExtractor
from asrkit.core._task import Task
from asrkit.core._vocabulary import Vocabulary


class Example(NamedTuple):
    """One row of a batch, without padding: an utterance, or a window."""

    features: NDArray[np.float32]  # [time, feature_dim]
    labels: Sequence[int]
    columns: Mapping[str, Any]  # NumPy scalars, or arrays of a fixed shape.


class Packer(abc.ABC):
    """Turns the utterances of a training step into the rows that its task's loss gets."""

    window_frames: int  # The most in a row.
    window_tokens: int

    @abc.abstractmethod
    def pack(self, utterances: Sequence[Example], random: np.random.RandomState) -> list[Example]:
        """Returns windows that hold every utterance. All have the same columns, old and new."""

    @abc.abstractmethod
    def costliest(self, columns: Mapping[str, Any]) -> Example:
        """Returns a made-up window of the largest size, for an utterance with these columns."""


class PackingTask(Task):
    """A task whose model costs as much for a short utterance as for a window full of them."""

    @abc.abstractmethod
    def make_packer(self, vocabulary: Vocabulary, extractor: FeatureExtractor) -> Packer | None:
        """Returns its packer, or None if its Params ask for one utterance in each row."""


def packer_of(task: Task, vocabulary: Vocabulary, extractor: FeatureExtractor) -> Packer | None:
    return task.make_packer(vocabulary, extractor) if isinstance(task, PackingTask) else None
