"""How loud audio is, moment by moment."""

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
