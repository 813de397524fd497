"""The feature extractors of exports."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import Padded
from asrkit.core._features import ArrayExtractor
from asrkit.core._loudness import LoudnessRule
from asrkit.core._padded import rows_of, stacked
from asrkit.core._sample_stream import SampleStream
from asrkit.inference.onnx.archive import Archive

Floats = NDArray[np.float32]


class RowExtractor(ArrayExtractor):
    """Computes each clip's features alone, by a function from [samples] to [time, feature_dim]."""

    def __init__(
        self,
        compute: Callable[[Floats], Floats],
        loudness: LoudnessRule,
        sample_rate: int,
        feature_dim: int,
        frame_seconds: float,
        framing: tuple[int, int] | str,
    ) -> None:
        """For features that cannot stream, `framing` is the message that says why."""
        self._compute, self._loudness, self._framing = compute, loudness, framing
        self.sample_rate, self.feature_dim = sample_rate, feature_dim
        self.frame_seconds = frame_seconds

    def __call__(self, audio: Padded) -> Padded:
        return stacked([self._compute(row) for row in rows_of(audio)])

    def framing(self) -> tuple[int, int]:
        if isinstance(self._framing, str):
            raise UserError(self._framing)
        return self._framing[0], self._framing[1]

    def open_stream(self, sample_rate: int) -> SampleStream:
        return SampleStream(self, sample_rate, self._compute)

    def loudness(self, features: Floats) -> Floats:
        return self._loudness.apply(features)


def waveform_extractor(sample_rate: int) -> RowExtractor:
    """Returns an extractor whose features are the samples, for a graph that has its own."""
    loudness = LoudnessRule(span=sample_rate // 40)
    return RowExtractor(lambda x: x[:, None], loudness, sample_rate, 1, 1 / sample_rate, (1, 1))


def exported_extractor(archive: Archive) -> RowExtractor:
    """Returns the extractor that runs the part `features`."""
    session, facts = archive.session("features", threads=1), dict(archive.manifest["features"])

    def compute(samples: Floats) -> Floats:
        if not len(samples):
            return np.zeros([0, facts["feature_dim"]], np.float32)
        return session.run({"samples": samples})["features"]

    return RowExtractor(compute, LoudnessRule(**facts.pop("loudness")), **facts)
