"""A model in memory: the task and the input that a run's Params and assets describe."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._decoding.audio_decoder import AudioDecoder, batches
from asrkit._store import multi_task
from asrkit.core import (
    Assets,
    Batch,
    Input,
    Metric,
    RunParams,
    Task,
    TranscribingTask,
    UnlabelledTask,
    named_weights,
)
from asrkit.core._graphs import compiled
from asrkit.core._input import OnLost, batch_spec
from asrkit.core._multi_task import MAIN
from asrkit.core._task import headline_of, transcriber_of
from asrkit.core._vocabulary import RESERVED
from asrkit.core._weights import saved_weights
from asrkit.corpus import Index
from asrkit.hyperparams._tree import built_once


class Model:
    """A task with its input, and any further tasks that share its encoder."""

    def __init__(self, p: RunParams, assets: Assets, for_inference: bool = False) -> None:
        """`for_inference` makes a Keras layer, whose weights are never saved, only a warning."""
        multi_task.check_tasks(p)
        if p.other_tasks:
            p = p.Copy().Set(**{"task.encoder": built_once(p.Get("task.encoder"))})
        with user_code("the model was being built"):
            self.input: Input = p.input.Instantiate(assets)
            self.vocabulary = self.input.make_vocabulary()
            self.extractor = self.input.make_feature_extractor()
            self.task: Task = p.task.Instantiate(self.input.feature_dim, len(self.input.vocabulary))
        if isinstance(self.task, TranscribingTask) and len(self.input.vocabulary) <= len(RESERVED):
            raise UserError(
                f"a {type(self.task).__name__} writes text, so it needs input.tokenizer"
            )
        self.headline = headline_of(p.task)
        # Of all the tasks, as checkpoints name them.
        self.weights = (saved_weights if for_inference else named_weights)(self.task)
        self.others = {
            name: Model(multi_task.params_of_task(p, name), multi_task.assets_of_task(assets, name))
            for name in sorted(p.other_tasks)
        }
        shared = set(map(id, self.weights.values()))
        for name, other in self.others.items():
            own = {key: each for key, each in other.weights.items() if id(each) not in shared}
            self.weights |= {f"other_tasks.{name}.{key}": each for key, each in own.items()}

    def of_task(self, name: str) -> "Model":
        """Returns the model of one task, whose weights are among this one's."""
        return self if name == MAIN else self.others[name]

    @classmethod
    def of(cls, p: RunParams, assets: Assets, origin: object, for_inference: bool = False) -> Self:
        """Builds a stored model, not yet with its weights. Errors name its `origin`."""
        try:
            return cls(p, assets, for_inference)
        except UserError as error:
            raise UserError(f"in {origin}: {error}") from None

    def losses(
        self, corpus: Index, unusable: Mapping[int, str], on_lost: OnLost
    ) -> dict[str, float]:
        """Returns the mean of each of the task's metrics over a corpus, but for these rows."""
        means = Means()
        for _, batch in batches(
            self.input, corpus, corpus.rows_except(unusable), on_lost, "Evaluating"
        ):
            means.add(self._loss(batch))
        return means.values()

    @functools.cached_property
    def audio_decoder(self) -> AudioDecoder:
        """What transcribes and aligns with this model. Building it checks the search's Params."""
        if isinstance(self.task, UnlabelledTask):
            raise UserError(
                f"a {type(self.task).__name__} learns without transcripts, and writes none. "
                "train.init_from takes its encoder into a model that does."
            )
        longest = self.input.longest_training_seconds()
        transcriber = transcriber_of(self.task, self.vocabulary, self.extractor, longest)
        decoder = AudioDecoder(self.extractor, transcriber, self.input)
        decoder.language = self.vocabulary.language
        return decoder

    @functools.cached_property
    def _loss(self) -> Any:
        def loss(batch: Batch) -> dict[str, Metric]:
            each_row = self.task.loss(batch.features, batch.labels_with_columns(), None)
            return added_up(each_row, tf.size(batch.features.lengths))

        return compiled(loss, batch_spec(self.input))


def added_up(metrics: Mapping[str, Metric], count: tf.Tensor) -> dict[str, Metric]:
    """Returns each metric's sums over the first `count` rows of a batch."""
    if not isinstance(metrics, Mapping) or not all(
        isinstance(each, tuple | list) for each in metrics.values()
    ):
        raise UserError("the task's loss() must return a dict of names and Metric(total, weight)")
    if "loss" not in metrics:
        raise UserError(f"the task's loss() must have an entry 'loss', but has {list(metrics)}")
    sums = {}
    for name, metric in metrics.items():
        total, weight = (tf.cast(each, tf.float32) for each in metric)
        if total.shape.rank not in (1, None):
            raise UserError(
                f"the total of the task's metric {name!r} must have a value for each utterance, "
                f"but has shape {total.shape}"
            )
        counted = tf.range(tf.size(total)) < count
        sums[name] = Metric(*(tf.reduce_sum(tf.where(counted, x, 0.0)) for x in (total, weight)))
    return sums


class Means:
    """The running means of named metrics."""

    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = dict(sums or {})

    def add(self, metrics: Mapping[str, Metric]) -> None:
        for name, metric in metrics.items():
            total, weight = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = [total + float(metric.total), weight + float(metric.weight)]

    def values(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums.items() if weight}


def model_analysis(weights: Mapping[str, tf.Variable]) -> str:
    """Returns a table of the variables and their sizes."""
    rows = [("name", "shape", "size")]
    rows += [
        (name, str(w.shape.as_list()), f"{w.shape.num_elements():,}") for name, w in weights.items()
    ]
    rows += [("total", "", f"{count_parameters(weights):,}")]
    name, shape, size = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "".join(f"{a:<{name}}  {b:<{shape}}  {c:>{size}}\n" for a, b, c in rows)


def count_parameters(weights: Mapping[str, tf.Variable]) -> int:
    return sum(each.shape.num_elements() for each in weights.values())
