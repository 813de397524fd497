"""The feature extractor of a SpeechInput."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import FeatureExtractor, Padded
from asrkit.core._graphs import compiled
from asrkit.core._loudness import LoudnessRule
from asrkit.core._method_order import is_overridden
from asrkit.core._padded import one_row
from asrkit.core._sample_stream import SampleStream
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._frontend_probes import has_local_frames
from asrkit.inputs._frontends import Frontend
from asrkit.inputs._normalization import by_utterance


class SpeechFeatures(FeatureExtractor):
    """Crops or pads the audio, applies the front end, normalises, and transforms."""

    def __init__(
        self,
        frontend: Frontend,
        bounds: Bounds | None = None,
        normalization: str = "global",
        transform: Callable[[Padded], Padded] | None = None,
    ) -> None:
        self.frontend, self.bounds = frontend, bounds
        self._normalization, self._transform = normalization, transform
        self.sample_rate, self.feature_dim = frontend.sample_rate, frontend.feature_dim
        self.frame_seconds = frontend.hop_samples / frontend.sample_rate

    def __call__(self, audio: Padded) -> Padded:
        audio = self.bounds.apply(audio) if self.bounds else audio
        return self.after_frontend(self.frontend.normalized_features(audio))

    def after_frontend(self, features: Padded) -> Padded:
        """Returns the model's input for the front end's normalised features."""
        features = features if self._normalization == "global" else by_utterance(features)
        return self._transform(features) if self._transform else features

    def framing(self) -> tuple[int, int]:
        for needs_all, what in (
            (self._normalization != "global", f"input.normalization is {self._normalization}"),
            (self.bounds, "input.crop_seconds or input.pad_seconds is set"),
            (self._transform, "its input has a transform"),
        ):
            if needs_all:
                raise UserError(
                    f"this model cannot stream: {what}, which needs all of the audio first"
                )
        if self.frontend.window_samples is None or not self._has_local_frames:
            raise UserError(
                f"this model cannot stream: a frame of {type(self.frontend).__name__} depends on "
                "more than a window of window_samples"
            )
        return self.frontend.window_samples, self.frontend.hop_samples

    def open_stream(self, sample_rate: int) -> SampleStream:
        return SampleStream(self, sample_rate, self._graph)

    def loudness(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.frontend.frame_loudness(features)

    def loudness_rule(self) -> LoudnessRule:
        """Returns `loudness` in a form that an export can keep, or raises a UserError."""
        if is_overridden(self.frontend, "frame_loudness", Frontend):
            raise UserError(f"{type(self.frontend).__name__} overrides frame_loudness")
        return self.frontend._loudness_rule()

    @functools.cached_property
    def _has_local_frames(self) -> bool:
        """It is tried, because a subclass inherits `window_samples` whatever it computes."""
        return has_local_frames(self.frontend)

    @functools.cached_property
    def _graph(self) -> Any:
        """A graph from [samples] to [time, feature_dim], which the streams share."""

        def features(samples: tf.Tensor) -> tf.Tensor:
            values, lengths = self.frontend.normalized_features(one_row(samples))
            return values[0, : lengths[0]]

        return compiled(features, tf.TensorSpec([None]))
