"""The feature extractor of a SpeechInput."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import FeatureExtractor, Padded
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._frontend_probes import has_local_frames
from asrkit.inputs._frontends import Frontend, Waveform
from asrkit.inputs._normalization import by_utterance
from asrkit.inputs._streaming import OneRowGraph, SampleStream, one_row_graph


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
        self.sample_rate, self.feature_dim = frontend.sample_rate, frontend.feature_dim
        self.frame_seconds = frontend.hop_samples / frontend.sample_rate

    def __call__(self, audio: Padded) -> Padded:
        audio = self._bounds.apply(audio) if self._bounds else audio
        features = self._frontend.normalized_features(audio)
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
        if self._frontend.window_samples is None or not self._has_local_frames:
            raise UserError(
                f"this model cannot stream: a frame of {type(self._frontend).__name__} depends on "
                "more than a window of window_samples"
            )
        return self._frontend.window_samples, self._frontend.hop_samples

    def open_stream(self, sample_rate: int) -> SampleStream:
        self.framing()
        return SampleStream(self._frontend, sample_rate, self._graph)

    def loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._frontend.frame_loudness(features)

    @functools.cached_property
    def _has_local_frames(self) -> bool:
        """It is tried, because a subclass inherits `window_samples` whatever it computes."""
        return has_local_frames(self._frontend)

    @functools.cached_property
    def _graph(self) -> OneRowGraph:
        return one_row_graph(self._frontend)


def waveform_extractor(sample_rate: int) -> FeatureExtractor:
    """Returns an extractor whose features are the samples, [batch, samples, 1]."""
    return SpeechFeatures(Waveform.Params(sample_rate=sample_rate).Instantiate())
