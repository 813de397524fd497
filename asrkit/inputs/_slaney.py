"""The mel filters of Slaney's Auditory Toolbox, which librosa made the default for many models."""

import numpy as np
from numpy.typing import NDArray

# The scale is linear up to 1 kHz, which is 15 mels. From there, 27 mels multiply it by 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def slaney_filters(
    sample_rate: int, fft_size: int, num_bins: int, top_hertz: float | None = None
) -> NDArray[np.float64]:
    """Returns triangles of equal area, [fft_size / 2 + 1, num_bins], by default up to Nyquist."""
    top = (top_hertz or sample_rate / 2) / _KNEE_HERTZ
    top_mels = _KNEE_MELS * top if top < 1 else _KNEE_MELS + np.log(top) / _LOG_STEP
    mels = np.linspace(0, top_mels, num_bins + 2)
    above = np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    edges = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.arange(fft_size // 2 + 1)[:, np.newaxis] * (sample_rate / fft_size)
    heights = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return np.maximum(heights, 0) * 2 / (high - low)
