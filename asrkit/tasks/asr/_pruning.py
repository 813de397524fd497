"""The pruned transducer loss (Kuang et al. 2022).

A joint that only adds two sets of logits is cheap on the whole lattice. Its alignments say which
few labels matter at each frame, and the real joint is computed for those alone.
"""

import tensorflow as tf

from asrkit.core import Padded
from asrkit.core._vocabulary import BLANK
from asrkit.ops._lattice import IMPOSSIBLE
from asrkit.ops._tensor_ops import transducer_lattice
from asrkit.tasks.asr._head import log_softmax

# This share of the simple joint is the predictor alone, which makes it learn a language model.
_PREDICTOR_SHARE = 0.25


def simple_loss(
    frames: Padded, predictions: tf.Tensor, labels: Padded
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the simple joint's loss, [B], from logits [B, T, V] and [B, U + 1, V].

    Also returns the posteriors of the blank and of the next label at each node, [B, T, U + 1, 2].
    """
    acoustic, predicted = log_softmax(frames.values), log_softmax(predictions)
    ids = _next_ids(labels)
    overlap = tf.matmul(tf.exp(acoustic), tf.exp(predicted), transpose_b=True)
    normalizers = tf.math.log(overlap + 1e-30)
    of_frames = (acoustic[:, :, BLANK : BLANK + 1], tf.gather(acoustic, ids, axis=2, batch_dims=1))
    of_tokens = (predicted[:, :, BLANK], tf.gather(predicted, ids, batch_dims=2))
    moves = [
        (1 - _PREDICTOR_SHARE) * (frame - normalizers) + tf.expand_dims(token, 1)
        for frame, token in zip(of_frames, of_tokens, strict=True)
    ]
    return transducer_lattice(Padded(tf.stack(moves, 3), frames.lengths), labels.lengths)


def windows(posteriors: Padded, label_lengths: tf.Tensor, size: int) -> tf.Tensor:
    """Returns the label positions that each frame keeps, [B, T, size]. A path joins them."""
    _, frames, nodes, _ = tf.unstack(tf.shape(posteriors.values))
    # An alignment fits a window if it leaves the frame from there, and did not come from below.
    blanks, labels = tf.unstack(
        tf.pad(posteriors.values, [[0, 0], [0, 0], [1, size], [0, 0]]), 2, 3
    )
    kept = (
        tf.add_n([blanks[:, :, 1 + k : 1 + k + nodes] for k in range(size)]) - labels[:, :, :nodes]
    )
    starts = tf.argmax(kept, 2, tf.int32)

    time, stride = tf.range(frames), size - 1
    last = tf.expand_dims(tf.maximum(label_lengths - stride, 0), 1)
    to_come = tf.maximum(tf.expand_dims(posteriors.lengths, 1) - 1 - time, 0)
    starts = tf.maximum(starts, last - stride * to_come)
    starts = tf.minimum(starts, tf.minimum(last, stride * time))
    # No later window starts lower, or so much higher that it cannot be reached.
    ahead = time - tf.expand_dims(time, 1)
    starts = tf.reduce_min(tf.where(ahead >= 0, tf.expand_dims(starts, 1), nodes), 2)
    starts = tf.reduce_max(tf.where(ahead >= 0, tf.expand_dims(starts, 1) - stride * ahead, 0), 2)
    return tf.minimum(tf.expand_dims(starts, 2) + tf.range(size), nodes - 1)


def pruned_loss(logits: Padded, places: tf.Tensor, labels: Padded) -> tf.Tensor:
    """Returns the loss, [B], from the logits at the label positions `places`, [B, T, size, V]."""
    ids = _next_ids(labels)
    pairs = tf.gather(tf.stack([tf.fill(tf.shape(ids), BLANK), ids], 2), places, batch_dims=1)
    moves = tf.gather(log_softmax(logits.values), pairs, batch_dims=3)
    size, offsets = tf.shape(places)[2], tf.range(tf.shape(ids)[1]) - places[:, :, :1]
    spread = tf.gather(moves, tf.clip_by_value(offsets, 0, size - 1), batch_dims=2)
    spread = tf.where(tf.expand_dims((offsets >= 0) & (offsets < size), 3), spread, IMPOSSIBLE)
    return transducer_lattice(Padded(spread, logits.lengths), labels.lengths)[0]


def _next_ids(labels: Padded) -> tf.Tensor:
    """Returns the label that follows each node, [B, U + 1]. A blank follows the last."""
    return tf.pad(labels.zeroed(), [[0, 0], [0, 1]])
