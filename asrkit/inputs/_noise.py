"""Mixes recordings of noise into the training audio."""

import functools
import logging
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit.core import Padded
from asrkit.corpus import _audio
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._readers import folder
from asrkit.hyperparams import Configurable, Define

_log = logging.getLogger(__name__)


class Draw(NamedTuple):
    """The noise for each utterance. One that gets none has a clip of no samples."""

    clips: Index
    gains: NDArray[np.float32]  # The noise's amplitude, over the speech's.


class Noise(Configurable):
    """A random stretch of a random file, repeated if it is too short."""

    class Params(Configurable.Params):
        folder: str = Define("", "Audio files, at any depth. They need no transcripts.")
        probability: float = Define(0.5, "That an utterance gets noise.", at_least=0, at_most=1)
        snr_db: tuple[float, float] = Define(
            (10.0, 20.0), "The range of the signal-to-noise ratio.", at_least=-60, at_most=120
        )

    def __init__(self, p: Params) -> None:
        if not p.folder:
            raise UserError("input.noise.folder must name a folder of noise recordings")
        self.p = p
        self._reported: set[str] = set()

    @functools.cached_property
    def _files(self) -> Index:
        """Not needed to score or transcribe, so it is opened late."""
        path = absolute(as_path(self.p.folder))
        if not path.is_dir() or not (parts := folder.find(path, with_transcripts=False)):
            raise UserError(f"input.noise.folder: there is no folder {path} with audio files")
        files = index_parts(parts)
        bad = dict.fromkeys(np.flatnonzero(files.num_samples == 0).tolist(), "no samples")
        if bad := bad | files.known_problems():
            first = files.describe(*next(iter(bad.items())))
            if len(bad) == len(files):
                raise UserError(f"input.noise.folder: no file can be read. The first is {first}")
            _log.warning("%d noise files cannot be used. The first is %s", len(bad), first)
        return files.take(files.rows_except(bad))

    def _draw(self, seeds: NDArray[np.int64], seconds: NDArray[np.float64]) -> Draw:
        whether, which, where, how_loud = uniform(seeds, 4)
        clips = self._files.take((which * len(self._files)).astype(np.int64))
        wanted = np.ceil(seconds * clips.sample_rates).astype(np.int64) + 8
        counts = np.where(whether < self.p.probability, np.minimum(wanted, clips.num_samples), 0)
        starts = (where * (clips.num_samples - counts + 1)).astype(np.int64) * (counts > 0)
        low, high = self.p.snr_db
        gains = 10 ** (-(low + how_loud * (high - low)) / 20)
        return Draw(clips.replace(starts=starts, num_samples=counts), gains.astype(np.float32))

    def _report_lost(self, clip: _audio.Clip) -> None:
        if clip.path not in self._reported and len(self._reported) < 3:
            self._reported.add(clip.path)
            _log.warning("noise is left out: %s", _audio.fault_of(clip) or clip.path)


def mix(speech: Padded, noise: Padded, gains: tf.Tensor) -> Padded:
    """Both are at one rate."""
    times = tf.range(tf.shape(speech.values)[1]) % tf.expand_dims(tf.maximum(noise.lengths, 1), 1)
    looped = tf.gather(tf.pad(noise.zeroed(), [[0, 0], [0, 1]]), times, batch_dims=1)
    signals = [speech.zeroed(), Padded(looped, speech.lengths).zeroed()]
    speech_energy, noise_energy = (tf.reduce_sum(tf.square(each), 1) for each in signals)
    scales = gains * tf.math.divide_no_nan(tf.sqrt(speech_energy), tf.sqrt(noise_energy))
    return Padded(signals[0] + tf.expand_dims(scales, 1) * signals[1], speech.lengths)


def uniform(seeds: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    """[count, seeds]: numbers in [0, 1) that depend on their own seed alone, by SplitMix64."""
    salts = np.arange(1, count + 1, dtype=np.uint64)[:, np.newaxis] * np.uint64(0xD1B54A32D192ED03)
    z = seeds.astype(np.uint64) + salts
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return (z >> np.uint64(11)) / 2.0**53
