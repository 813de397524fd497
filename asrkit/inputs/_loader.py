"""Loads planned batches ahead of the model, in tf.data."""

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import RunError
from asrkit._base.user_code import user_code
from asrkit.core import Batch, Padded
from asrkit.core._input import OnLost
from asrkit.corpus import _audio
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._strings import Rows
from asrkit.inputs._augmenter import AugmentationStep, Draw
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._frontends import Frontend
from asrkit.inputs._normalization import Normalizer
from asrkit.inputs._random import uniform
from asrkit.inputs._reading import Clips, OrderedReader, reader_in_order, store_error_in
from asrkit.inputs._timeout import with_timeout
from asrkit.ops._library import plain_message, threads

_MOST_LOST_IN_A_ROW = 100  # More is a disk that has gone, and no fault of single files.


class Request(NamedTuple):
    """Rows of a corpus in the order of loading, and where each batch starts and ends among them."""

    rows: Rows
    bounds: Sequence[int] | NDArray[np.int64]
    labels: tf.RaggedTensor | None = None
    columns: dict[str, NDArray[Any]] | None = None
    # The rest are for training, and have a value for each row.
    sample_rates: NDArray[np.int64] | None = None  # As told to the resampler, to set the speed.
    seeds: NDArray[np.int64] | None = None
    training_steps: NDArray[np.int64] | None = None


class Loaded(NamedTuple):
    """A batch as tf.data gives it, with the rows that were lost still in it."""

    batch: Batch
    is_read: tf.Tensor  # [batch]
    is_clip_read: dict[int, tf.Tensor]  # [batch], by the place of the step that drew the clips.


LoadBatch = Callable[[tf.Tensor, tf.Tensor], Loaded]  # From two bounds of a request.


@dataclasses.dataclass
class Loader:
    """Reads, resamples, crops, augments and computes features, a batch at a time."""

    corpus: Index
    frontend: Frontend
    on_lost: OnLost
    stall_seconds: float
    bounds: Bounds | None = None
    transform: Callable[[Padded], Padded] | None = None
    cache: AudioCache | None = None
    normalizer: Normalizer | None = None
    augmentation: Sequence[AugmentationStep] = ()
    will_read_again: bool = False  # Training will want the same clips.
    _lost_in_a_row: int = 0

    def load(self, request: Request, ahead: int = 2) -> Generator[tuple[Rows, Batch], None, None]:
        """Yields a batch for each pair of bounds, with its rows, less those that were lost.

        Up to `ahead` batches wait ready. With 0 no graph is built, which is quicker for a few.
        """
        chosen, bounds = self.corpus.take(request.rows), np.asarray(request.bounds, np.int64)
        rates = chosen.sample_rates if request.sample_rates is None else request.sample_rates
        draws = []
        for step in self.augmentation:
            assert request.seeds is not None
            assert request.training_steps is not None
            seconds = chosen.num_samples / rates
            draws.append(step.draw(request.seeds, request.training_steps, seconds))
        start = 0

        def stalled() -> str:
            return (
                f"the input has stalled: the batch that starts with {chosen.paths[start]} has not "
                f"come in {self.stall_seconds:g} s (input.stall_seconds)"
            )

        with reader_in_order(chosen, self.cache, self.will_read_again) as read:
            load_batch = self._batch_function(request, chosen, rates, draws, read)
            ready = _prefetched(load_batch, bounds, ahead) if ahead else _eager(load_batch, bounds)
            batches = with_timeout(self.stall_seconds, ready, stalled)
            for end, loaded in zip(bounds[1:].tolist(), batches, strict=True):
                for place, is_read in loaded.is_clip_read.items():
                    for row in np.flatnonzero(~is_read.numpy()).tolist():
                        self.augmentation[place].warn_of_lost(draws[place], start + row)
                rows = request.rows[start:end]
                yield self._without_lost(rows, loaded.batch, loaded.is_read.numpy())
                start = end

    def _batch_function(
        self, request: Request, chosen: Index, rates: Rows, draws: list[Draw], read: OrderedReader
    ) -> LoadBatch:
        labels = request.labels
        if labels is None:
            labels = tf.RaggedTensor.from_row_lengths(np.zeros(0, np.int32), 0 * request.rows)
        table = {
            "clips": Clips.of(chosen),
            "rates": tf.constant(rates),
            "rows": tf.constant(request.rows),
            "labels": labels,
            "columns": {name: tf.constant(x) for name, x in (request.columns or {}).items()},
            "step_inputs": [draw.inputs for draw in draws],
        }
        if self.bounds and request.seeds is not None:  # Draws 0 to 3 are those of input.noise.
            table["crop_positions"] = tf.constant(uniform(request.seeds, 5)[4], tf.float32)
        has_features = chosen.has(Kind.FEATURES).any()

        @tf.autograph.experimental.do_not_convert
        def load_batch(start: tf.Tensor, end: tf.Tensor) -> Loaded:
            own = tf.nest.map_structure(lambda column: column[start:end], table)
            is_clip_read = {}

            def augmented(x: Padded, applies_to: str) -> Padded:
                for place, (step, draw) in enumerate(zip(self.augmentation, draws, strict=True)):
                    if step.augmentation.applies_to == applies_to:
                        x, is_read = step.apply(x, draw, own["step_inputs"][place])
                        if draw.clips is not None:
                            is_clip_read[place] = is_read
                return x

            samples, is_read = read(own["clips"], start)
            stored = (own["clips"].field("kind") & int(Kind.FEATURES)) != 0
            audio = Padded(samples.values, tf.where(stored, 0, samples.lengths))
            audio = ops.resample(audio, own["rates"], self.frontend.sample_rate)
            if self.bounds:
                audio = self.bounds.apply(audio, own.get("crop_positions", 0.5))
            audio = augmented(audio, "waveform")
            with user_code("computing the features of a batch"):
                features = self.frontend.normalized_features(audio)
                if has_features:
                    features = self._with_stored(features, samples, stored)
                if self.normalizer:
                    features = self.normalizer(features, own["rows"])
                if self.transform:
                    features = self.transform(features)
            features = augmented(features, "features")
            counts = tf.cast(own["labels"].row_lengths(), tf.int32)
            labels = Padded(own["labels"].to_tensor(), counts)
            return Loaded(Batch(features, labels, own["columns"]), is_read, is_clip_read)

        return load_batch

    def _with_stored(self, computed: Padded, samples: Padded, stored: tf.Tensor) -> Padded:
        """Adds the features that Lingvo's records hold. A row is empty in one of the two."""
        bins = self.frontend.feature_dim
        lengths = tf.where(stored, samples.lengths // bins, 0)
        shape = [tf.size(lengths), tf.reduce_max(lengths), bins]
        frames = tf.reshape(samples.values[:, : shape[1] * bins], shape)
        frames = (frames - self.frontend.feature_mean) / self.frontend.feature_stddev
        longest = tf.maximum(shape[1], tf.shape(computed.values)[1])
        first, second = (
            tf.pad(each, [[0, 0], [0, longest - tf.shape(each)[1]], [0, 0]])
            for each in (Padded(frames, lengths).zeroed(), computed.values)
        )
        return Padded(
            tf.ensure_shape(first + second, [None, None, bins]), lengths + computed.lengths
        )

    def _without_lost(self, rows: Rows, batch: Batch, is_read: NDArray[Any]) -> tuple[Rows, Batch]:
        """Reports and drops the rows that could not be read."""
        self._lost_in_a_row = 0 if is_read.any() else self._lost_in_a_row + len(rows)
        if is_read.all():
            return rows, batch
        for row in rows[~is_read].tolist():
            clip = Clip.of(self.corpus, row)
            reason = _audio.fault_of(clip) or f"cannot read {clip.path}: it failed for a moment"
            if self._lost_in_a_row > _MOST_LOST_IN_A_ROW:
                raise RunError(f"{self._lost_in_a_row} utterances in a row were lost: {reason}")
            self.on_lost(row, reason)
        return rows[is_read], tf.nest.map_structure(lambda x: tf.boolean_mask(x, is_read), batch)


def _prefetched(load_batch: LoadBatch, bounds: Rows, ahead: int) -> Iterator[Loaded]:
    """Traces the function at once, and returns its batches as tf.data's threads make them."""
    dataset = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
    dataset = dataset.map(load_batch, num_parallel_calls=threads(), deterministic=True)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can take seconds to end with the iterator.
    dataset = dataset.prefetch(ahead).with_options(options)

    def batches() -> Iterator[Loaded]:
        done = 0
        try:
            for batch in dataset:
                yield batch
                done += 1
        except tf.errors.InvalidArgumentError as error:
            # A graph's error names no line of Python. Run eagerly, the same batch shows one.
            list(_eager(load_batch, bounds[done : done + 2]))
            raise RunError(plain_message(error)) from None
        except tf.errors.UnknownError as error:
            raise (store_error_in(error) or error) from None

    return batches()


def _eager(load_batch: LoadBatch, bounds: Rows) -> Iterator[Loaded]:
    try:
        for start, end in itertools.pairwise(bounds):
            with tf.device("CPU"):
                batch = load_batch(tf.constant(start), tf.constant(end))
            yield batch
    except tf.errors.InvalidArgumentError as error:
        raise RunError(plain_message(error)) from None
