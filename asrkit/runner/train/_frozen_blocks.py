"""`train.cache_gigabytes`: training steps that start from the output of the frozen lower blocks."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._store.model import Model
from asrkit.core import (
    Batch,
    Feed,
    Padded,
    RepeatingFeed,
    SplitLayer,
    Step,
    TrainParams,
    named_weights,
)
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._input import OnLost
from asrkit.core._lora import matrix_of
from asrkit.core._split_layer import KeptFrames
from asrkit.corpus._strings import Rows
from asrkit.runner.train import _freezing

_FRAMES = ":frames"  # The column of a batch that has them. No user's column has a colon.

Frames = NDArray[np.floating[Any]]


class FrozenBlocks:
    """The lower blocks of a model's encoder that a run neither trains nor adapts."""

    def __init__(self, p: TrainParams, model: Model) -> None:
        """`count` is 0 if there are none, or if the encoder cannot be split."""
        self.count, encoder = 0, getattr(model.task, "encoder", None)
        if not isinstance(encoder, SplitLayer):
            return
        trained = _freezing.trained(p, model.weights)
        changing = {id(model.weights[matrix_of(name) or name]) for name in trained}
        self.encoder = encoder
        while self.count < encoder.stage_count and changing.isdisjoint(
            id(weight)
            for part in encoder.parts_below(self.count + 1)
            for weight in named_weights(part).values()
        ):
            self.count += 1

    def run(self, features: Padded) -> KeptFrames:
        frames = self.encoder.run_blocks(features, range(self.count))
        return KeptFrames(self.encoder, self.count, features, frames)

    def kept_in(self, batch: Batch, features: Padded) -> KeptFrames | None:
        """Returns the frames that a CachedFeed has put in a batch, in the type of `features`."""
        if _FRAMES not in batch.columns:
            return None
        values = tf.cast(batch.columns[_FRAMES], features.values.dtype)
        frames = Padded(values, self.encoder.output_lengths(features.lengths))
        return KeptFrames(self.encoder, self.count, features, frames)


class CachedFeed(Feed):
    """Adds the frozen blocks' output to another feed's batches. It computes what it lacks."""

    def __init__(
        self, feed: RepeatingFeed, frozen: FrozenBlocks, frames: Mapping[int, Frames]
    ) -> None:
        """`frames` has each row's, [time, dim]."""
        self._feed, self._frozen, self._frames = feed, frozen, frames
        self.unusable = feed.unusable

    def steps(self, numbers: Iterable[int], on_lost: OnLost) -> Generator[Step, None, None]:
        with contextlib.closing(self._feed.steps_with_rows(numbers, on_lost)) as steps:
            for step, rows in steps:
                yield step._replace(batches=list(map(self._with_frames, step.batches, rows)))

    def costliest_batch(self) -> Batch:
        batch = self._feed.costliest_batch()
        return _with_column(batch, self._zeros_for(batch))

    def example_features(self) -> dict[str, NDArray[np.float32]]:
        return self._feed.example_features()

    def with_micro_batch_seconds(self, seconds: float) -> Feed | None:
        resized = self._feed.with_micro_batch_seconds(seconds)
        if not isinstance(resized, RepeatingFeed):
            return None
        return CachedFeed(resized, self._frozen, self._frames)

    def _with_frames(self, batch: Batch, rows: Rows) -> Batch:
        values = self._zeros_for(batch)
        lengths = self._frozen.encoder.output_lengths(batch.features.lengths.numpy())
        kept = [self._frames.get(row) for row in rows.tolist()]
        for place, frames in enumerate(kept):
            if frames is None or len(frames) != lengths[place]:
                computed = self._compute(batch.features).numpy()
                values[:, : computed.shape[1]] = computed
                break
            values[place, : len(frames)] = frames
        return _with_column(batch, values)

    def _zeros_for(self, batch: Batch) -> NDArray[np.float32]:
        rows, time, _ = batch.features.values.shape
        encoder = self._frozen.encoder
        shape = rows, int(encoder.output_lengths(np.array(time))), encoder.output_dim
        return np.zeros(shape, np.float32)

    @functools.cached_property
    def _compute(self) -> Any:
        spec = features_spec(self._frozen.encoder.input_dim)
        return compiled(lambda x: self._frozen.run(x).frames.zeroed(), spec)


def _with_column(batch: Batch, frames: Any) -> Batch:
    with tf.device("CPU"):
        return batch._replace(columns=batch.columns | {_FRAMES: tf.identity(frames)})
