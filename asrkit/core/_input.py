"""What the runner needs from an input pipeline."""

import abc
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._padded import Padded
from asrkit.core._task import Task
from asrkit.corpus._index import Index
from asrkit.corpus._strings import Rows
from asrkit.hyperparams import Configurable, Define

RESERVED = ("<blank>", "<unk>")
"""The first tokens of every vocabulary."""

UNKNOWN = 1
"""The id of the token that stands for any text outside the vocabulary."""

Lost = Callable[[int, str], None]
"""Is told the row and the reason, when an utterance that was sound can no longer be read."""

Assets = Mapping[str, bytes]
"""What an input learns from the training set, as files: the tokenizer, feature statistics."""


class Batch(NamedTuple):
    """Utterances that go through the model together."""

    features: Padded
    labels: Padded


class Step(NamedTuple):
    batches: list[Batch]  # This host's. There are none if the step is small, or its audio lost.
    counts: list[int]  # Each batch's utterances. Any further rows only fill its shape.
    audio_seconds: float  # On all hosts.
    epochs: float  # Finished by the end of this step.


class Share(NamedTuple):
    """The part of each step that a process loads, and its form."""

    host: int = 0
    hosts: int = 1
    devices: int = 1  # On each host.
    static: bool = False  # Whether batches come in a few fixed shapes, one for each step.

    @property
    def replicas(self) -> int:
        return self.hosts * self.devices


class Feed(abc.ABC):
    """A training set as a sequence of steps."""

    unusable: dict[int, str]  # The rows that are left out, with the reasons.

    @abc.abstractmethod
    def steps(self, numbers: range, lost: Lost) -> Generator[Step, None, None]:
        """Each step is a function of the corpus, the seed and its number alone."""

    @abc.abstractmethod
    def costliest(self) -> Batch:
        """Made-up values, in the shape that needs the most memory."""

    @abc.abstractmethod
    def example(self) -> dict[str, NDArray[np.float32]]:
        """One utterance's features "before" and "after" augmentation, unless it cannot be read."""


class FeatureStream(abc.ABC):
    """Gives the same features as `Input._features`, from samples that come in any amounts."""

    @abc.abstractmethod
    def add(self, samples: NDArray[np.float32], is_last: bool) -> NDArray[np.float32]:
        """The frames that are complete now, [time, feature_dim]."""


class Input(Configurable):
    """Turns a corpus into batches, and token ids back into text."""

    class Params(Configurable.Params):
        batch_seconds: float = Define(
            60.0, "The most padded audio in one optimizer step.", at_least=0.001
        )
        micro_batch_seconds: float = Define(
            60.0,
            "The most padded audio on a device at once; long or wordy utterances count for more. "
            "Larger steps are split, and their gradients added.",
            at_least=0.001,
        )
        max_shapes: int = Define(12, "The most static batch shapes under XLA.", at_least=1)
        stall_seconds: float = Define(120.0, "The longest wait for a batch.", at_least=0.001)

    p: Any
    feature_dim: int
    sample_rate: int
    vocabulary: Sequence[str]
    _longest_seconds: float  # Of the utterances that it was trained on.

    @classmethod
    @abc.abstractmethod
    def _fit(cls, p: Any, corpus: Index) -> Assets:
        """Learns the assets that the constructor takes."""

    @classmethod
    @abc.abstractmethod
    def _planned_sizes(cls, p: Any) -> tuple[int, int] | None:
        """The feature and vocabulary sizes, if they can be told without a corpus."""

    @abc.abstractmethod
    def _tokens_for(self, p: Any, corpus: Index) -> Assets:
        """The assets that give another input these tokens. Empty if they do not suit it."""

    @abc.abstractmethod
    def _unusable(self, corpus: Index, task: Task | None) -> dict[int, str]:
        """The rows that cannot be scored, and why. With a task, also those that have no loss."""

    @abc.abstractmethod
    def _feed(self, corpus: Index, task: Task, seed: int, share: Share) -> Feed: ...

    @abc.abstractmethod
    def _evaluation_batches(
        self, corpus: Index, lost: Lost
    ) -> Generator[tuple[Rows, Batch], None, None]:
        """Each utterance once, without augmentation."""

    @abc.abstractmethod
    def _features(self, audio: Padded, sample_rates: tf.Tensor) -> Padded:
        """The model's input for audio in memory."""

    @abc.abstractmethod
    def _of_samples(self, audio: Padded) -> Padded:
        """The same for audio at `sample_rate`."""

    @abc.abstractmethod
    def _framing(self) -> tuple[int, int]:
        """A frame's length and step in samples. Raises UserError if frames depend on each other."""

    @abc.abstractmethod
    def _feature_stream(self, sample_rate: int) -> FeatureStream: ...

    @classmethod
    @abc.abstractmethod
    def _frame_seconds(cls, p: Any) -> float:
        """From one frame of features to the next."""

    @abc.abstractmethod
    def _loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each frame's, in decibels above some fixed level."""

    @abc.abstractmethod
    def _text(self, ids: Sequence[int]) -> str: ...

    @abc.abstractmethod
    def _ids(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def _spellings(self) -> list[str]:
        """Each token's text. Joined, they have at least one space between any two words."""

    @abc.abstractmethod
    def _as_written(self, text: str) -> str:
        """A user's text in the form that the model writes: normalised, and in its case."""

    @abc.abstractmethod
    def _references(self, corpus: Index) -> list[str]:
        """The transcripts that a perfect model would give."""

    @property
    def _batch_spec(self) -> Batch:
        lengths = tf.TensorSpec([None], tf.int32)
        return Batch(
            Padded(tf.TensorSpec([None, None, self.feature_dim]), lengths),
            Padded(tf.TensorSpec([None, None], tf.int32), lengths),
        )
