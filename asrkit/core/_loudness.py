"""How loud audio is, moment by moment."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


def loudness(samples: NDArray[np.float32], span: int) -> NDArray[np.float32]:
    """Returns, for each sample, the variance of the `span` samples around it, in decibels."""
    padded = np.pad(
        samples.astype(np.float64), (span // 2 + 1, span), "edge" if len(samples) else "constant"
    )
    sums = np.cumsum([padded, padded**2], axis=1)
    mean, square = (sums[:, span:] - sums[:, :-span])[:, : len(samples)] / span
    return (10 * np.log10(np.maximum(square - mean**2, 1e-10))).astype(np.float32)


class LoudnessRule(NamedTuple):
    """How a front end's normalised frames give their level in decibels."""

    scale: Any = 1.0  # For all bins or for each: it turns a feature into a natural logarithm.
    ceiling: float | None = None  # On the features.
    power: int = 1  # 1 if they are logarithms of energies, and 2 if of magnitudes.
    span: int = 0  # If the frames are samples, how many of them one level is measured over.

    def apply(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Maps [time, feature_dim] to [time]."""
        if self.span:
            return loudness(features[:, 0], self.span)
        capped = features if self.ceiling is None else np.minimum(features, self.ceiling)
        # Without the mean, each bin counts by how loud it is for that bin.
        nats = np.logaddexp.reduce(capped * np.float32(self.scale), axis=-1)
        return nats * np.float32(self.power * 10 / np.log(10))
