"""What the runner needs from a model."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core._padded import Padded
from asrkit.core._portable import Prediction, Stepper
from asrkit.core._seed import Seed
from asrkit.core._transcriber import Transcriber
from asrkit.hyperparams import Configurable

if TYPE_CHECKING:
    from asrkit.core._input import Input


class Metric(NamedTuple):
    """A mean, kept as a fraction so that it adds up exactly over batches of any size."""

    total: tf.Tensor  # From a task, [batch]: the runner leaves out rows that only fill a shape.
    weight: tf.Tensor  # [batch], or one number for every row.


class Task(Configurable, tf.Module):
    """A model with its loss, its search and its measure of success."""

    headline: ClassVar[str]
    """The entry of `score` that picks the best checkpoint: a fraction, shown as a percentage."""

    higher_is_better: ClassVar[bool] = False

    vocabulary_weights: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the weights that mean nothing under another vocabulary."""

    _search_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that change a trained model's predictions, and so may differ between decoders."""

    _file_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that may name a file which those predictions need."""

    def __init__(self, p: Any, input_dim: int, vocab_size: int) -> None:
        tf.Module.__init__(self)
        self.p = p

    @classmethod
    def _headline(cls, p: Any) -> str:
        return cls.headline

    @classmethod
    def _set_search(cls, p: Any, options: Mapping[str, Any], frame_seconds: float) -> None:
        """Sets the keys behind the options of `asrkit.load`."""
        if options:
            raise UserError(f"a {cls.__name__} has no search, so {min(options)} means nothing")

    def _transcriber(self, input: "Input") -> Transcriber:
        return Transcriber(self, input)

    def _predict(self, features: Padded) -> Prediction:
        """`decode` for an export, which has one row."""
        return Prediction(self.decode(features).zeroed()[0])

    def _stepper(self) -> Stepper | None:
        return None

    @abc.abstractmethod
    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """Training lowers the entry "loss". Other entries are only reported."""

    @abc.abstractmethod
    def decode(self, features: Padded) -> Padded:
        """The predicted token ids."""

    @abc.abstractmethod
    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        """Measures of a whole set of predictions."""

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        """For each utterance, whether it has enough feature frames for its labels."""
        return frames > 0

    def _cost(self, frames: Any, tokens: Any) -> Any:
        """The memory, in any unit, to train on an utterance that is padded to these sizes."""
        return frames
