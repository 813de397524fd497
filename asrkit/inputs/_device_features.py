"""`train.features_on_device`: the host only decodes, and the compiled step does the rest."""

import dataclasses
import math
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit.core import Batch, Padded
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._strings import Rows
from asrkit.inputs._augmenter import Draw
from asrkit.inputs._frontends import LingvoLogMel, LogMel, Waveform
from asrkit.inputs._loader import LoadBatch, Loaded, Loader, Request
from asrkit.inputs._normalization import by_utterance
from asrkit.inputs._parakeet_frontend import ParakeetLogMel
from asrkit.inputs._pipeline import Pipeline
from asrkit.inputs._reading import Clips, OrderedReader, is_read_natively, read_as_integers
from asrkit.inputs._spec_augment import SpecAugment
from asrkit.ops._plain_resampling import resampled

# The columns that a batch of samples has besides the user's, none of which has a colon.
_SPEED, _LENGTH, _SEED, _WIDTH = ":speed", ":length", ":seed", ":width"
_FULL_SCALE = 2**15
_MOST_PHASES = 200  # Enough for any speed with two decimals.


class DeviceFeatures:
    """Turns a batch of 16-bit samples, [batch, samples, 1], into what the host would make."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, rate = pipeline, pipeline.frontend.sample_rate
        self._ratios = [Fraction(rate, round(rate * speed)) for speed in pipeline.p.speeds]

    def obstacle(self, corpus: Index) -> str | None:
        """Returns what only the host can do, if this input has any such part."""
        pipeline, p = self._pipeline, self._pipeline.p
        frontend = type(pipeline.frontend)
        causes = {
            step.key: step.seed_name is not None or type(step.augmentation) is not SpecAugment
            for step in pipeline.augmentation
        } | {
            f"a {frontend.__name__}": frontend
            not in (LogMel, LingvoLogMel, ParakeetLogMel, Waveform),
            "the input's own transform": pipeline.has_transform,
            "input.normalization:speaker": p.normalization == "speaker",
            "cropping and padding": pipeline.bounds,
            "a speed with many decimals": max(x.numerator for x in self._ratios) > _MOST_PHASES,
            "the reading of stored features": corpus.has(Kind.FEATURES).any(),
        }
        return next((cause for cause, applies in causes.items() if applies), None)

    def samples_for(self, frames: int) -> int:
        """Returns a width that holds any utterance which has so many frames at some speed."""
        frontend = self._pipeline.frontend
        longest = frames * frontend.hop_samples + (frontend.window_samples or frontend.hop_samples)
        return math.ceil(longest / min(self._ratios))

    def columns(self, speeds: Any, lengths: Any, seeds: Any) -> dict[str, NDArray[Any]]:
        """Returns what the step must know of each row: its speed's place, its length, its seed."""
        return {
            _SPEED: speeds.astype(np.int32),
            _LENGTH: lengths.astype(np.int32),
            _SEED: seeds.astype(np.int64),
        }

    def request(self, usual: Request, speeds: Any, lengths: Any, frames: Any) -> Request:
        """Returns the request for a SampleLoader. `frames` are those of each row's static shape."""
        distinct, places = np.unique(frames, return_inverse=True)
        widths = np.array([self.samples_for(int(each)) for each in distinct], np.int32)[places]
        columns = {**(usual.columns or {}), **self.columns(speeds, lengths, usual.seeds)}
        return usual._replace(columns=columns | {_WIDTH: widths}, sample_rates=None)

    def __call__(self, batch: Batch) -> Batch:
        pipeline, columns, least = self._pipeline, dict(batch.columns), min(self._ratios)
        speeds, lengths, seeds = (columns.pop(name) for name in (_SPEED, _LENGTH, _SEED))
        samples = tf.cast(batch.features.values[:, :, 0], tf.float32) / _FULL_SCALE
        count = tf.shape(samples)[1] * least.numerator // least.denominator - 1
        audio, *others = (resampled(samples, ratio, count) for ratio in self._ratios)
        for place, other in enumerate(others, 1):
            audio = tf.where(tf.expand_dims(tf.equal(speeds, place), 1), other, audio)
        features = pipeline.frontend.normalized_features(Padded(audio, lengths))
        if pipeline.p.normalization == "utterance":
            features = by_utterance(features)
        for step in pipeline.augmentation:
            features = step.augmentation(features, seeds)
        return Batch(features, batch.labels, columns)


@dataclasses.dataclass
class SampleLoader(Loader):
    """Reads batches as 16-bit samples at the front end's rate, in the widths that are requested."""

    def _batch_function(
        self, request: Request, chosen: Index, rates: Rows, draws: list[Draw], read: OrderedReader
    ) -> LoadBatch:
        columns = {name: tf.constant(x) for name, x in (request.columns or {}).items()}
        table, rate = (Clips.of(chosen), request.labels, columns), self.frontend.sample_rate
        is_direct = is_read_natively(chosen, self.cache) and (rates == rate).all()

        @tf.autograph.experimental.do_not_convert
        def load_batch(start: tf.Tensor, end: tf.Tensor) -> Loaded:
            clips, labels, own = tf.nest.map_structure(lambda column: column[start:end], table)
            width = own.pop(_WIDTH)[0]
            if is_direct:
                audio, is_read = read_as_integers(clips, width)
            else:
                audio, is_read = read(clips, start)
                audio = _rounded(ops.resample(audio, clips.field("sample_rate"), rate), width)
            labels = Padded(labels.to_tensor(), tf.cast(labels.row_lengths(), tf.int32))
            samples = Padded(tf.expand_dims(audio.values, 2), audio.lengths)
            return Loaded(Batch(samples, labels, own), is_read, {})

        return load_batch


def _rounded(audio: Padded, width: tf.Tensor) -> Padded:
    values = tf.saturate_cast(tf.round(audio.values[:, :width] * _FULL_SCALE), tf.int16)
    return Padded(tf.pad(values, [[0, 0], [0, width - tf.shape(values)[1]]]), audio.lengths)
