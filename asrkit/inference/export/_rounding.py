"""Rounds matrices to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_TO_ROUND = 1024  # The fewest values in a matrix that is rounded. TFLite has the same bound.

Rounded = tuple[NDArray[np.int8], NDArray[np.float32]]


def rounded(matrix: NDArray[np.float32]) -> Rounded:
    """Returns a matrix in 8 bits, and the scale of each of its columns."""
    return _scaled_to(matrix, np.abs(matrix).max(axis=0))


def rounded_for_products(matrix: NDArray[np.float32]) -> Rounded:
    """Returns the same, with scales at which no product with unsigned bytes saturates.

    Without VNNI, x86 adds the products of rows 2n and 2n + 1 in 16 bits. That holds 255 * 128, so
    two such neighbours of one sign must add up to at most 128. It costs far less than a whole bit.
    """
    sums = matrix[:-1:2] + matrix[1::2]
    return _scaled_to(matrix, np.maximum(*(np.abs(x).max(0, initial=0) for x in (matrix, sums))))


def balancing_factors(gains: NDArray[np.float32], matrix: NDArray[np.float32]) -> Any:
    """Returns what to divide each channel by, and to multiply its row of the matrix by.

    `gains` are those of the layer norm before the product. A channel with a large gain and small
    weights would otherwise use up its frame's 8 bits (Xiao et al. 2023).
    """
    gains, sizes = np.abs(gains), np.sqrt(np.mean(np.square(matrix), axis=1))
    gains, sizes = np.maximum(gains, np.median(gains)), np.maximum(sizes, np.median(sizes) / 4)
    return np.sqrt((gains + np.float32(1e-12)) / (sizes + np.float32(1e-12)))


def _scaled_to(matrix: NDArray[np.float32], peaks: NDArray[np.float32]) -> Rounded:
    scales = (np.maximum(peaks, 1e-30) / 127).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales
