"""The parts of a SpeechInput, and the lengths that they give an utterance."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded
from asrkit.core._input import OnLost
from asrkit.corpus._audio import SAMPLE_RATES
from asrkit.corpus._index import Index, Kind
from asrkit.inputs import _statistics
from asrkit.inputs._augmenter import AugmentationStep
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._columns import ColumnReader
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._frontends import Frontend
from asrkit.inputs._loader import Loader
from asrkit.inputs._normalization import by_utterance


@dataclasses.dataclass
class Pipeline:
    """What selecting, planning and loading utterances need of a SpeechInput."""

    p: Any  # Its Params.
    frontend: Frontend
    columns: ColumnReader
    augmentation: Sequence[AugmentationStep]
    cache: AudioCache | None
    transform: Callable[[Padded], Padded]
    reference_texts: Callable[[Index], list[str]]
    encode_texts: Callable[[Sequence[str]], tf.RaggedTensor]
    has_transform: bool = False  # Whether `transform` does anything.

    @property
    def bounds(self) -> Bounds | None:
        """The lengths to which clips are cropped and padded, if they are."""
        if not (self.p.crop_seconds or self.p.pad_seconds):
            return None
        most = self.samples(self.p.crop_seconds) if self.p.crop_seconds else tf.int32.max
        return Bounds(self.samples(self.p.pad_seconds), most)

    def loader(self, corpus: Index, on_lost: OnLost) -> Loader:
        """Returns a loader for a corpus, with no cache and no augmentation."""
        stall_seconds = self.p.stall_seconds
        loader = Loader(corpus, self.frontend, on_lost, stall_seconds, self.bounds, self.transform)
        if self.p.normalization == "speaker":
            loader.normalizer = _statistics.speaker_normalizer(self.frontend, corpus, stall_seconds)
        elif self.p.normalization == "utterance":
            loader.normalizer = lambda features, rows: by_utterance(features)
        return loader

    def labels(self, corpus: Index) -> tf.RaggedTensor:
        """Returns the token ids of the transcripts, [utterances, tokens]."""
        return self.encode_texts(self.reference_texts(corpus))

    def samples(self, seconds: float) -> int:
        """Returns a duration in samples at the front end's rate."""
        return int(min(seconds * self.frontend.sample_rate, 2**53))

    def lengths(self, corpus: Index, speeds: Sequence[float]) -> NDArray[np.int64]:
        """Returns the samples after resampling, cropping and padding, [speeds, utterances]."""
        samples, bounds = corpus.num_samples * self.frontend.sample_rate, self.bounds
        lengths = np.stack([samples // rates_for_speeds(corpus, speed) for speed in speeds])
        return bounds.lengths(lengths) if bounds else lengths

    def frames(self, corpus: Index, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the frames of features for a corpus's `lengths`, in the same shape."""
        stored = corpus.num_samples // self.frontend.feature_dim
        return np.where(corpus.has(Kind.FEATURES), stored, self.frontend.count_frames(lengths))


def rates_for_speeds(corpus: Index, speeds: Any) -> NDArray[np.int64]:
    """Returns the sample rates to tell the resampler, so that the audio plays at these speeds."""
    rates = np.rint(corpus.sample_rates * np.where(corpus.has(Kind.FEATURES), 1, speeds))
    return np.clip(rates.astype(np.int64), SAMPLE_RATES[0], SAMPLE_RATES[-1])
