"""Static batch shapes, for XLA: a few buckets of lengths, chosen to waste little padding."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Batch, Padded

_CANDIDATES = 200  # Edges to try, spread by count, and as many again spread by length.
_WORTH_A_SHAPE = 0.01  # Each shape is compiled, so more must save this share of the work.


class Shape(NamedTuple):
    """The padded sizes of a micro-batch."""

    rows: int
    frames: int
    tokens: int

    def fill(self, batch: Batch) -> Batch:
        """Pads a batch to this shape. Added rows repeat the first, so their losses are finite."""
        rows = [row if row < len(batch.features.lengths) else 0 for row in range(self.rows)]

        def filled(x: Padded, width: int) -> Padded:
            if x.values.shape[:2] == (self.rows, width):
                return x
            values = x.values[:, :width]  # Any more is the padding for a row that was lost.
            padding = [[0, 0], [0, width - values.shape[1]], [0, 0]][: values.shape.rank]
            return Padded(tf.pad(tf.gather(values, rows), padding), tf.gather(x.lengths, rows))

        with tf.device("CPU"):
            columns = {name: tf.gather(values, rows) for name, values in batch.columns.items()}
            return Batch(
                filled(batch.features, self.frames), filled(batch.labels, self.tokens), columns
            )


def choose_buckets(
    lengths: NDArray[np.int64], budget: int, most: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns each bucket's longest length and its utterances in a step, for least padding."""
    ascending = np.sort(lengths, axis=None)
    by_count = ascending[np.linspace(0, len(ascending) - 1, _CANDIDATES).astype(np.int64)]
    by_length = np.searchsorted(ascending, np.linspace(0, ascending[-1], _CANDIDATES))
    edges = np.unique(np.concatenate([[-1], by_count, ascending[by_length]]))
    below = np.searchsorted(ascending, edges, "right")

    # [i, j] is about the bucket of the lengths above edge i, up to edge j.
    counts = below - below[:, np.newaxis]
    limits = np.clip(counts, 1, _divisible(np.maximum(budget // np.maximum(edges, 1), 1)))
    padded = np.where(counts > 0, np.ceil(counts / limits) * limits * edges, np.inf)

    least, starts = [np.where(edges < 0, 0, np.inf)], []
    for _ in range(min(most, len(edges) - 1)):
        totals = least[-1][:, np.newaxis] + padded
        least.append(totals.min(axis=0))
        starts.append(totals.argmin(axis=0))
    whole = np.array(least)[:, -1]
    ends = [len(edges) - 1]
    for start in reversed(starts[: np.argmax(whole <= whole.min() * (1 + _WORTH_A_SHAPE))]):
        ends.insert(0, start[ends[0]])
    return edges[ends[1:]], limits[ends[:-1], ends[1:]]


def _divisible(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds counts down by under an eighth, so that 2, 4 or 8 replicas often divide them."""
    units = 2 ** np.maximum(np.log2(counts).astype(np.int64) - 3, 0)
    return counts // units * units


def rows_at_once(total: int, most: int) -> int:
    """Returns a micro-batch size that covers `total` rows in few calls, with little filler."""
    sizes = np.arange(1, min(most, total) + 1)
    rounds = -(-total // sizes)
    return int(sizes[np.argmin(rounds * (sizes + 0.05 * sizes[-1]))])
