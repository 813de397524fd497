"""The pruned transducer loss (Kuang et al. 2022).

A joint that only adds two sets of logits is cheap on the whole lattice. Its alignments say which
few labels matter at each frame, and the real joint is computed for those alone.
"""

import tensorflow as tf

from asrkit.core import Padded
from asrkit.ops._plain_losses import IMPOSSIBLE
from asrkit.ops._tensor_ops import transducer_lattice
from asrkit.tasks.asr._head import BLANK, log_softmax

# This share of the simple joint is the predictor alone, which makes it learn a language model.
_PREDICTOR_SHARE = 0.25


def simple_loss(
    frames: Padded, predictions: tf.Tensor, labels: Padded
) -> tuple[tf.Tensor, tf.Tensor]:
    """From logits [B, T, V] and [B, U + 1, V]. Also gives each move's share, [B, T, U + 1, 2]."""
    heard, predicted, ids = log_softmax(frames.values), log_softmax(predictions), _next_ids(labels)
    overlap = tf.matmul(tf.exp(heard), tf.exp(predicted), transpose_b=True)
    normalizers = tf.math.log(overlap + 1e-30)
    of_frames = (heard[:, :, BLANK : BLANK + 1], tf.gather(heard, ids, axis=2, batch_dims=1))
    of_tokens = (predicted[:, :, BLANK], tf.gather(predicted, ids, batch_dims=2))
    moves = [
        (1 - _PREDICTOR_SHARE) * (frame - normalizers) + tf.expand_dims(token, 1)
        for frame, token in zip(of_frames, of_tokens, strict=True)
    ]
    return transducer_lattice(Padded(tf.stack(moves, 3), frames.lengths), labels.lengths)


def windows(shares: Padded, label_lengths: tf.Tensor, size: int) -> tf.Tensor:
    """[B, T, size]: the places in the labels that each frame keeps. A path leads through them."""
    _, frames, nodes, _ = tf.unstack(tf.shape(shares.values))
    # An alignment fits a window if it leaves the frame from there, and did not come from below.
    blanks, labels = tf.unstack(tf.pad(shares.values, [[0, 0], [0, 0], [1, size], [0, 0]]), 2, 3)
    kept = (
        tf.add_n([blanks[:, :, 1 + k : 1 + k + nodes] for k in range(size)]) - labels[:, :, :nodes]
    )
    starts = tf.argmax(kept, 2, tf.int32)

    time, stride = tf.range(frames), size - 1
    last = tf.expand_dims(tf.maximum(label_lengths - stride, 0), 1)
    to_come = tf.maximum(tf.expand_dims(shares.lengths, 1) - 1 - time, 0)
    starts = tf.maximum(starts, last - stride * to_come)
    starts = tf.minimum(starts, tf.minimum(last, stride * time))
    # No later window starts lower, or so much higher that it cannot be reached.
    ahead = time - tf.expand_dims(time, 1)
    starts = tf.reduce_min(tf.where(ahead >= 0, tf.expand_dims(starts, 1), nodes), 2)
    starts = tf.reduce_max(tf.where(ahead >= 0, tf.expand_dims(starts, 1) - stride * ahead, 0), 2)
    return tf.minimum(tf.expand_dims(starts, 2) + tf.range(size), nodes - 1)


def pruned_loss(logits: Padded, places: tf.Tensor, labels: Padded) -> tf.Tensor:
    """From the logits [B, T, size, V] at `places`."""
    ids = _next_ids(labels)
    pairs = tf.gather(tf.stack([tf.fill(tf.shape(ids), BLANK), ids], 2), places, batch_dims=1)
    moves = tf.gather(log_softmax(logits.values), pairs, batch_dims=3)
    size, offsets = tf.shape(places)[2], tf.range(tf.shape(ids)[1]) - places[:, :, :1]
    spread = tf.gather(moves, tf.clip_by_value(offsets, 0, size - 1), batch_dims=2)
    spread = tf.where(tf.expand_dims((offsets >= 0) & (offsets < size), 3), spread, IMPOSSIBLE)
    return transducer_lattice(Padded(spread, logits.lengths), labels.lengths)[0]


def _next_ids(labels: Padded) -> tf.Tensor:
    """[B, U + 1]"""
    return tf.pad(labels.zeroed(), [[0, 0], [0, 1]])
