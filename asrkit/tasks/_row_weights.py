"""Weights each row's loss by a column of the manifest."""

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Metric, Padded

WEIGHT_COLUMN_DOC = (
    "A NumberColumn in input.columns that weights each row's loss: 2 counts a row twice, and 0 "
    "leaves it out. None weights all rows alike."
)


def weighted(metrics: dict[str, Metric], labels: Padded, column: str | None) -> dict[str, Metric]:
    """Returns the metrics as weighted means, or unchanged if `column` is None."""
    if column is None:
        return metrics
    weights = labels.columns[column]
    if not weights.dtype.is_floating:
        raise UserError(f"task.weight_column is {column!r}, which must be a NumberColumn")
    weights = tf.cast(weights, tf.float32)
    return {name: Metric(weights * m.total, weights * m.weight) for name, m in metrics.items()}
