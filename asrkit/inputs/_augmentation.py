"""The base classes of the steps of augmentation."""

import functools
import logging
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit.core import Padded, Seed
from asrkit.corpus._detect import find_parts
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._readers import folder
from asrkit.hyperparams import Configurable, Define
from asrkit.inputs._random import uniform

_log = logging.getLogger(__name__)


class Augmentation(Configurable):
    """One step of augmentation: a random change to training utterances that keeps their lengths.

    A subclass sets `applies_to`, and defines `augment_utterance` or `__call__`. Where it has both,
    `__call__` runs first. They are traced into tf.data, and take all randomness from their seeds.
    """

    applies_to: Literal["waveform", "features"]
    waveform_rate: int  # The front end's sample rate. The input sets it after `__init__`.

    def __init__(self, p: Any) -> None:
        self.p = p

    def augment_utterance(self, values: tf.Tensor, seed: Seed) -> tf.Tensor:
        """Augments one utterance: [samples], or [time, feature_dim]. It is never empty."""
        return values

    def __call__(self, x: Padded, seeds: tf.Tensor, /) -> Padded:
        """Augments a whole batch, with an int64 seed for each row, [batch]."""
        return x


class ClipAugmentation(Augmentation):
    """A step that combines an utterance's waveform with a clip from a corpus of recordings.

    A subclass defines `combine_utterance` or `combine_batch`. The input reads the clips, and
    resamples them to `waveform_rate`.
    """

    class Params(Augmentation.Params):
        folder: str = Define(
            "", "The recordings: a folder with audio files at any depth, or any other corpus."
        )
        probability: float = Define(
            0.5, "The chance that an utterance is augmented.", at_least=0, at_most=1
        )

    applies_to = "waveform"

    def __init__(self, p: Params) -> None:
        super().__init__(p)
        if not p.folder:
            raise UserError("folder must name a folder or a corpus of recordings")

    @property
    def clip_corpus(self) -> Index:
        """The readable recordings. It is opened late, because only training needs it."""
        return self._opened_corpus

    def draw_clips(self, seeds: NDArray[np.int64], seconds: NDArray[np.float64]) -> Index:
        """Returns a row of `clip_corpus` for each utterance, given their seeds and durations.

        By default it is a whole random recording. An utterance that is spared gets no samples.
        """
        whether, which = uniform(seeds, 2)
        clips = self.clip_corpus.take((which * len(self.clip_corpus)).astype(np.int64))
        is_used = whether < self.p.probability
        return clips.replace(starts=clips.starts * is_used, num_samples=clips.num_samples * is_used)

    def combine_utterance(self, samples: tf.Tensor, clip: tf.Tensor, seed: Seed) -> tf.Tensor:
        """Augments one utterance, [samples], with its clip, [clip samples]. Neither is empty."""
        return samples

    def combine_batch(self, audio: Padded, clips: Padded, seeds: tf.Tensor) -> Padded:
        """Augments a whole batch, with a clip, perhaps empty, and an int64 seed for each row."""
        return audio

    @functools.cached_property
    def _opened_corpus(self) -> Index:
        return _readable_recordings(self.p.folder, type(self).__name__)


def _readable_recordings(location: str, user: str) -> Index:
    path = absolute(as_path(location))
    parts = folder.find(path, with_transcripts=False) if path.is_dir() else []
    files = index_parts(parts or find_parts(location))
    bad = dict.fromkeys(np.flatnonzero(files.num_samples == 0).tolist(), "no samples")
    bad |= dict.fromkeys(np.flatnonzero(files.has(Kind.FEATURES)).tolist(), "it holds no audio")
    if bad := bad | files.unreadable_rows():
        first = files.describe(*next(iter(bad.items())))
        if len(bad) == len(files):
            raise UserError(f"no recording in {location} can be read. The first is {first}")
        _log.warning("%s cannot use %d of its recordings. The first is %s", user, len(bad), first)
    return files.take(files.rows_except(bad))
