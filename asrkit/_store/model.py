"""A task with its input: what a logdir's Params, assets and weights add up to."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder, batches
from asrkit._store.checkpoints import restore
from asrkit._store.logdir import Logdir
from asrkit.core import Assets, Batch, Input, Metric, Task, named_weights
from asrkit.core._graphs import compiled
from asrkit.core._input import OnLost, batch_spec
from asrkit.core._recipe import RunParams
from asrkit.core._task import headline_of, transcriber_of
from asrkit.corpus._index import Index


class Model:
    def __init__(self, p: RunParams, assets: Assets) -> None:
        self.input: Input = p.input.Instantiate(assets)
        self.task: Task = p.task.Instantiate(self.input.feature_dim, len(self.input.vocabulary))
        self.headline = headline_of(p.task)
        self.vocabulary = self.input.make_vocabulary()
        self.extractor = self.input.make_feature_extractor()
        self.weights = named_weights(self.task)

    @classmethod
    def of(cls, p: RunParams, assets: Assets, origin: object) -> Self:
        """From what `origin` has stored, but not yet with its weights."""
        try:
            return cls(p, assets)
        except UserError as error:
            raise UserError(f"in {origin}: {error}") from None

    def load(self, logdir: Logdir, step: int, or_another: bool = False) -> int:
        """Returns the step. With `or_another`, a damaged checkpoint gives way to a whole one."""
        checkpoints, read = logdir.checkpoints, logdir.checkpoints.final_weights
        step, weights = checkpoints.first_whole(step, read) if or_another else (step, read(step))
        restore(self.weights, weights.items(), checkpoints.prefix(step))
        return step

    def losses(self, corpus: Index, unusable: Mapping[int, str], lost: OnLost) -> dict[str, float]:
        means = Means()
        for _, batch in batches(
            self.input, corpus, corpus.rows_except(unusable), lost, "Evaluating"
        ):
            means.add(self._loss(batch))
        return means.values()

    @functools.cached_property
    def audio_decoder(self) -> AudioDecoder:
        longest = self.input.longest_training_seconds()
        transcriber = transcriber_of(self.task, self.vocabulary, self.extractor, longest)
        return AudioDecoder(self.extractor, transcriber, self.input)

    @functools.cached_property
    def _loss(self) -> Any:
        def loss(batch: Batch) -> dict[str, Metric]:
            each_row = self.task.loss(batch.features, batch.labels_with_columns(), None)
            return added_up(each_row, tf.size(batch.features.lengths))

        return compiled(loss, batch_spec(self.input))


def added_up(metrics: Mapping[str, Metric], count: tf.Tensor) -> dict[str, Metric]:
    """The sums over the first `count` rows of a batch."""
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
    """Adds up Metrics."""

    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = dict(sums or {})

    def add(self, metrics: Mapping[str, Metric]) -> None:
        for name, metric in metrics.items():
            total, weight = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = [total + float(metric.total), weight + float(metric.weight)]

    def values(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums.items() if weight}


def model_analysis(weights: Mapping[str, tf.Variable]) -> str:
    """A table of the variables and their sizes."""
    rows = [("name", "shape", "size")]
    rows += [
        (name, str(w.shape.as_list()), f"{w.shape.num_elements():,}") for name, w in weights.items()
    ]
    rows += [("total", "", f"{count_parameters(weights):,}")]
    name, shape, size = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "".join(f"{a:<{name}}  {b:<{shape}}  {c:>{size}}\n" for a, b, c in rows)


def count_parameters(weights: Mapping[str, tf.Variable]) -> int:
    return sum(each.shape.num_elements() for each in weights.values())
