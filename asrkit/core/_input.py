"""What the runner needs from an input pipeline."""

import abc
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.core._task import Task
from asrkit.corpus._index import Index
from asrkit.corpus._strings import Rows
from asrkit.hyperparams import Configurable, Define

Lost = Callable[[int, str], None]
"""Is told the row and the reason, when an utterance that was sound can no longer be read."""

Assets = Mapping[str, bytes]
"""What an input learns from the training set, as files: the tokenizer, feature statistics."""


class Batch(NamedTuple):
    """Utterances that go through the model together."""

    features: Padded
    labels: Padded


class Step(NamedTuple):
    batches: list[Batch]  # Empty if all of the step's audio was lost.
    audio_seconds: float
    epochs: float  # Finished by the end of this step.


class Input(Configurable):
    """Turns a corpus into batches, and token ids back into text."""

    class Params(Configurable.Params):
        batch_seconds: float = Define(
            60.0, "The most padded audio in one optimizer step.", at_least=0.001
        )
        micro_batch_seconds: float = Define(
            60.0,
            "The most padded audio in memory at once. Larger steps are split, and their gradients "
            "added. One longer utterance goes alone.",
            at_least=0.001,
        )

    feature_dim: int
    sample_rate: int
    vocabulary: Sequence[str]

    @classmethod
    @abc.abstractmethod
    def _fit(cls, p: Any, corpus: Index) -> Assets:
        """Learns the assets that the constructor takes."""

    @classmethod
    @abc.abstractmethod
    def _planned_sizes(cls, p: Any) -> tuple[int, int] | None:
        """The feature and vocabulary sizes, if they can be told without a corpus."""

    @abc.abstractmethod
    def _unusable(self, corpus: Index, task: Task | None, training: bool) -> dict[int, str]:
        """Rows and the reason for each. With a task, also those that it has no loss for."""

    @abc.abstractmethod
    def _training_steps(
        self, corpus: Index, seed: int, steps: range, lost: Lost
    ) -> Generator[Step, None, None]:
        """Each step is a function of the corpus, the seed and its number alone."""

    @abc.abstractmethod
    def _evaluation_batches(
        self, corpus: Index, lost: Lost
    ) -> Generator[tuple[Rows, Batch], None, None]:
        """Each utterance once, without augmentation."""

    @abc.abstractmethod
    def _features(self, audio: Padded, sample_rates: tf.Tensor) -> Padded:
        """The model's input for audio in memory."""

    @abc.abstractmethod
    def _text(self, ids: Sequence[int]) -> str: ...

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
