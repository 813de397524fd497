"""The input pipeline, as the jobs see it: a corpus in, batches out."""

import abc
import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._assets import Assets
from asrkit.core._features import FeatureExtractor, features_spec
from asrkit.core._padded import Padded
from asrkit.core._task import Task
from asrkit.core._vocabulary import Vocabulary
from asrkit.corpus import Index
from asrkit.corpus._strings import Rows
from asrkit.hyperparams import Configurable, Define

OnLost = Callable[[int, str], None]
"""Is called with the row and the reason when an utterance that was indexed cannot be read."""


class Batch(NamedTuple):
    """Utterances that go through the model together."""

    features: Padded  # [batch, time, feature_dim]
    labels: Padded  # [batch, tokens]
    columns: dict[str, tf.Tensor] = {}  # [batch] each, by the names in `input.columns`.  # noqa: RUF012

    def labels_with_columns(self) -> Padded:
        """Returns the labels as `Task.loss` gets them."""
        return self.labels.with_columns(self.columns) if self.columns else self.labels


class Step(NamedTuple):
    """One host's part of the input to an optimizer step."""

    batches: list[Batch]  # There are none if the step is small, or its audio was lost.
    counts: list[int]  # Each batch's utterances. Any further rows only fill a static shape.
    audio_seconds: float  # On all hosts together.
    epochs: float  # Finished by the end of this step.


class HostShare(NamedTuple):
    """Which part of each step a process loads, and in what form."""

    host: int = 0
    hosts: int = 1
    devices: int = 1  # On each host.
    static: bool = False  # Whether batches come in a few fixed shapes, one for each step.

    @property
    def replicas(self) -> int:
        """The number of devices on all hosts together."""
        return self.hosts * self.devices


class Feed(abc.ABC):
    """A training set as a numbered sequence of steps."""

    unusable: dict[int, str]  # The rows that are left out, with the reasons.

    @abc.abstractmethod
    def steps(self, numbers: Iterable[int], on_lost: OnLost) -> Generator[Step, None, None]:
        """Yields these steps. Each depends on the corpus, the seed and its number alone."""

    @abc.abstractmethod
    def costliest_batch(self) -> Batch:
        """Returns a batch with zeros for features, in the shape that needs the most memory."""

    def example_features(self) -> dict[str, NDArray[np.float32]]:
        """Returns one utterance's [time, feature_dim] "before" and "after" augmentation."""
        return {}

    def with_micro_batch_seconds(self, seconds: float) -> "Feed | None":
        """Returns a feed of the same steps, divided by another `micro_batch_seconds`, if it can."""
        return None


class RepeatingFeed(Feed):
    """A feed that names its utterances, so that what is computed from one can be kept."""

    @abc.abstractmethod
    def cause_of_variation(self) -> str | None:
        """Returns a key under which training's features differ from those of evaluation, if any."""

    @abc.abstractmethod
    def steps_with_rows(
        self, numbers: Iterable[int], on_lost: OnLost
    ) -> Generator[tuple[Step, list[Rows]], None, None]:
        """Yields what `steps` does, with the corpus's rows in each batch."""

    def steps(self, numbers: Iterable[int], on_lost: OnLost) -> Generator[Step, None, None]:
        with contextlib.closing(self.steps_with_rows(numbers, on_lost)) as steps:
            yield from (step for step, _ in steps)


class Input(Configurable):
    """Turns a corpus into batches. Its constructor takes the Params and `fit_assets`'s result."""

    class Params(Configurable.Params):
        batch_seconds: float = Define(
            60.0, "The most padded audio in one optimizer step, in seconds.", at_least=0.001
        )
        micro_batch_seconds: float = Define(
            60.0,
            "The most padded audio on a device at once; long or wordy utterances count for more. "
            "Larger steps are split, and their gradients added.",
            at_least=0.001,
            role="runtime",
        )
        max_shapes: int = Define(
            12, "The most static batch shapes under XLA.", at_least=1, role="runtime"
        )
        stall_seconds: float = Define(
            120.0,
            "The longest wait for a batch before the job fails.",
            at_least=0.001,
            role="local",
        )

    p: Any
    feature_dim: int
    sample_rate: int
    vocabulary: Sequence[str]  # The tokens, by id.

    @classmethod
    @abc.abstractmethod
    def fit_assets(cls, p: Any, corpus: Index) -> Assets:
        """Learns the tokens and feature statistics from the training set, as named files."""

    @classmethod
    def planned_sizes(cls, p: Any) -> tuple[int, int] | None:
        """Returns the feature and vocabulary sizes, if the Params tell them without a corpus."""
        return None

    @classmethod
    @abc.abstractmethod
    def planned_frame_seconds(cls, p: Any) -> float:
        """Returns the `frame_seconds` of the feature extractor that these Params make."""

    @abc.abstractmethod
    def make_vocabulary(self) -> Vocabulary:
        """Returns what converts between text and this input's labels."""

    @abc.abstractmethod
    def make_feature_extractor(self) -> FeatureExtractor:
        """Returns what computes this input's features from audio in memory."""

    @abc.abstractmethod
    def make_feed(self, corpus: Index, task: Task, seed: int, share: HostShare) -> Feed:
        """Returns the training steps over a corpus, with augmentation."""

    @abc.abstractmethod
    def evaluation_batches(
        self, corpus: Index, on_lost: OnLost, with_labels: bool = True
    ) -> Generator[tuple[Rows, Batch], None, None]:
        """Yields each utterance once, without augmentation, with its row in the corpus.

        Without labels, as for transcription, the corpus needs neither texts nor columns.
        """

    @abc.abstractmethod
    def unusable_rows(self, corpus: Index, task: Task | None) -> dict[int, str]:
        """Returns the rows that cannot be decoded, and why. With a task, those with no loss too."""

    @abc.abstractmethod
    def reference_texts(self, corpus: Index) -> list[str]:
        """Returns the transcripts that a perfect model would give."""

    @abc.abstractmethod
    def longest_training_seconds(self) -> float:
        """Returns the length of the longest utterance that was trained on."""

    def token_assets_for(self, p: Any, corpus: Index) -> Assets:
        """Returns the assets that give another input these tokens, if they can spell its corpus."""
        return {}

    def column_types(self) -> Mapping[str, tf.DType]:
        """Returns the name and type of each of `Batch.columns`."""
        return {}


def batch_spec(input: Input) -> Batch:
    """Returns the signature of an input's batches, for any batch size and length."""
    labels = Padded(tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32))
    columns = {name: tf.TensorSpec([None], dtype) for name, dtype in input.column_types().items()}
    return Batch(features_spec(input.feature_dim), labels, columns)
