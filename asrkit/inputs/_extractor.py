"""The feature extractor of a SpeechInput."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import FeatureExtractor, Padded
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._features import Frontend, Waveform
from asrkit.inputs._normalization import by_utterance
from asrkit.inputs._streaming import SampleStream


class SpeechFeatures(FeatureExtractor):
    """Crops or pads the audio, applies the front end, normalises, and transforms."""

    def __init__(
        self,
        frontend: Frontend,
        bounds: Bounds | None = None,
        normalization: str = "global",
        transform: Callable[[Padded], Padded] | None = None,
    ) -> None:
        self._frontend, self._bounds = frontend, bounds
        self._normalization, self._transform = normalization, transform
        self.sample_rate, self.feature_dim = frontend._sample_rate, frontend._num_bins
        self.frame_seconds = frontend._frame_step / frontend._sample_rate

    def __call__(self, audio: Padded) -> Padded:
        features = self._frontend._compute(self._bounds.apply(audio) if self._bounds else audio)
        features = features if self._normalization == "global" else by_utterance(features)
        return self._transform(features) if self._transform else features

    def framing(self) -> tuple[int, int]:
        for needs_all, what in (
            (self._normalization != "global", f"input.normalization is {self._normalization}"),
            (self._bounds, "input.crop_seconds or input.pad_seconds is set"),
            (self._transform, "its input has a transform"),
        ):
            if needs_all:
                raise UserError(
                    f"this model cannot stream: {what}, which needs all of the audio first"
                )
        return self._frontend._frame_length, self._frontend._frame_step

    def open_stream(self, sample_rate: int) -> SampleStream:
        self.framing()
        return SampleStream(self._frontend, sample_rate)

    def loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._frontend._loudness(features)


def waveform_extractor(sample_rate: int) -> FeatureExtractor:
    """Returns an extractor whose features are the samples, [batch, samples, 1]."""
    return SpeechFeatures(Waveform.Params(sample_rate=sample_rate).Instantiate())
