"""Loads planned batches ahead of the model, in tf.data."""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import RunError
from asrkit.core import Batch, Padded
from asrkit.core._input import OnLost
from asrkit.corpus import _audio
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._strings import Rows
from asrkit.inputs import _noise
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._features import Frontend, SpecAugment
from asrkit.inputs._noise import Noise
from asrkit.inputs._normalization import Normalizer
from asrkit.inputs._reading import Clips, reader_for
from asrkit.inputs._timeout import within
from asrkit.ops._library import plain_message, threads

_MOST_LOST_IN_A_ROW = 100  # More is a disk that has gone, and no fault of single files.


class Request(NamedTuple):
    """Rows of a corpus in the order of loading, and where each batch starts and ends among them."""

    rows: Rows
    bounds: Sequence[int] | NDArray[np.int64]
    labels: tf.RaggedTensor | None = None
    sample_rates: NDArray[np.int64] | None = None  # As claimed to the resampler, to set the speed.
    seeds: NDArray[np.int64] | None = None
    columns: dict[str, NDArray[Any]] | None = None


@dataclasses.dataclass
class Loader:
    corpus: Index
    frontend: Frontend
    lost: OnLost
    stall_seconds: float
    bounds: Bounds | None = None
    transform: Callable[[Padded], Padded] | None = None
    cache: AudioCache | None = None
    normalizer: Normalizer | None = None
    noise: Noise | None = None
    spec_augment: SpecAugment | None = None
    _lost_in_a_row: int = 0

    def load(self, request: Request, ahead: int = 2) -> Generator[tuple[Rows, Batch], None, None]:
        """A batch for each pair of bounds, with its rows. Those that were lost are left out."""
        chosen, bounds = self.corpus.take(request.rows), np.asarray(request.bounds, np.int64)
        rates = chosen.sample_rates if request.sample_rates is None else request.sample_rates
        draw = None
        if self.noise and request.seeds is not None:
            draw = self.noise._draw(request.seeds, chosen.num_samples / rates)
        dataset = self._dataset(request, chosen, rates, draw, ahead)
        start = 0

        def stalled() -> str:
            return (
                f"the input has stalled: the batch that starts with {chosen.paths[start]} has not "
                f"come in {self.stall_seconds:g} s (input.stall_seconds)"
            )

        batches = within(self.stall_seconds, _iterate(dataset), stalled)
        for end, (batch, sound, noise_sound) in zip(bounds[1:].tolist(), batches, strict=True):
            if self.noise and draw:
                for row in np.flatnonzero(~noise_sound.numpy()):
                    self.noise._report_lost(Clip.of(draw.clips, start + int(row)))
            yield self._without_lost(request.rows[start:end], batch, sound.numpy())
            start = end

    def _dataset(
        self, request: Request, chosen: Index, rates: Rows, draw: _noise.Draw | None, ahead: int
    ) -> tf.data.Dataset:
        labels = request.labels
        if labels is None:
            labels = tf.RaggedTensor.from_row_lengths(np.zeros(0, np.int32), 0 * request.rows)
        columns = {
            "clips": Clips.of(chosen),
            "rates": tf.constant(rates),
            "rows": tf.constant(request.rows),
            "seeds": tf.constant(request.rows if request.seeds is None else request.seeds),
            "labels": labels,
            "columns": {name: tf.constant(x) for name, x in (request.columns or {}).items()},
        }
        if self.bounds and request.seeds is not None:
            columns["shares"] = tf.constant(_noise.uniform(request.seeds, 5)[-1], tf.float32)
        if draw:
            columns |= {"noise": Clips.of(draw.clips), "gains": tf.constant(draw.gains)}
        read, has_features = reader_for(chosen, self.cache), chosen.has(Kind.FEATURES).any()

        @tf.autograph.experimental.do_not_convert
        def load_batch(start: tf.Tensor, end: tf.Tensor) -> tuple[Batch, tf.Tensor, tf.Tensor]:
            own = tf.nest.map_structure(lambda column: column[start:end], columns)
            samples, sound = read(own["clips"])
            stored = (own["clips"].field("kind") & int(Kind.FEATURES)) != 0
            audio = Padded(samples.values, tf.where(stored, 0, samples.lengths))
            audio = ops.resample(audio, own["rates"], self.frontend._sample_rate)
            if self.bounds:
                audio = self.bounds.apply(audio, own.get("shares", 0.5))
            noise_sound = sound
            if draw:
                noise, noise_sound = reader_for(draw.clips, None)(own["noise"])
                noise_rates = own["noise"].field("sample_rate")
                noise = ops.resample(noise, noise_rates, self.frontend._sample_rate)
                audio = _noise.mix(audio, noise, own["gains"])
            features = self.frontend._compute(audio)
            if has_features:
                features = self._with_stored(features, samples, stored)
            if self.normalizer:
                features = self.normalizer(features, own["rows"])
            if self.transform:
                features = self.transform(features)
            if self.spec_augment:
                features = self.spec_augment(features, own["seeds"])
            counts = tf.cast(own["labels"].row_lengths(), tf.int32)
            labels = Padded(own["labels"].to_tensor(), counts)
            return Batch(features, labels, own["columns"]), sound, noise_sound

        bounds = np.asarray(request.bounds, np.int64)
        dataset = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
        dataset = dataset.map(load_batch, num_parallel_calls=threads(), deterministic=True)
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread can take seconds to end with the iterator.
        return dataset.prefetch(ahead).with_options(options)

    def _with_stored(self, computed: Padded, samples: Padded, stored: tf.Tensor) -> Padded:
        """A row is empty in one of the two, so they can be added."""
        bins = self.frontend._num_bins
        lengths = tf.where(stored, samples.lengths // bins, 0)
        shape = [tf.size(lengths), tf.reduce_max(lengths), bins]
        frames = tf.reshape(samples.values[:, : shape[1] * bins], shape)
        frames = Padded((frames - self.frontend._mean) / self.frontend._stddev, lengths).zeroed()
        longest = tf.maximum(shape[1], tf.shape(computed.values)[1])
        first, second = (
            tf.pad(each, [[0, 0], [0, longest - tf.shape(each)[1]], [0, 0]])
            for each in (frames, computed.values)
        )
        return Padded(
            tf.ensure_shape(first + second, [None, None, bins]), lengths + computed.lengths
        )

    def _without_lost(self, rows: Rows, batch: Batch, sound: NDArray[Any]) -> tuple[Rows, Batch]:
        self._lost_in_a_row = 0 if sound.any() else self._lost_in_a_row + len(rows)
        if sound.all():
            return rows, batch
        for row in rows[~sound].tolist():
            clip = Clip.of(self.corpus, row)
            reason = _audio.fault_of(clip) or f"cannot read {clip.path}: it failed for a moment"
            if self._lost_in_a_row > _MOST_LOST_IN_A_ROW:
                raise RunError(f"{self._lost_in_a_row} utterances in a row were lost: {reason}")
            self.lost(row, reason)
        return rows[sound], tf.nest.map_structure(lambda each: tf.boolean_mask(each, sound), batch)


def _iterate(dataset: tf.data.Dataset) -> Iterator[Any]:
    try:
        yield from dataset
    except tf.errors.InvalidArgumentError as error:
        raise RunError(plain_message(error)) from None
