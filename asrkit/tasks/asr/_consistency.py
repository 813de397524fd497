"""Consistency-regularised CTC (Yao et al. 2024)."""

import tensorflow as tf

from asrkit.core import Padded, Seed
from asrkit.hyperparams import Configurable, Define


class Consistency(Configurable):
    """Consistency-regularised CTC (Yao et al. 2024): trains on two differently masked copies of
    each utterance, and draws their outputs together. A step takes twice the work. The masks come
    on top of input.spec_augment's, which both copies share, so set its counts to 0.
    """

    class Params(Configurable.Params):
        weight: float = Define(
            0.2,
            "Multiplies the divergence between the copies, in the training loss only.",
            at_least=0,
        )
        freq_mask_count: int = Define(2, "Frequency masks on each copy.", at_least=0)
        freq_mask_max_bins: int = Define(27, "The widest frequency mask, in bins.", at_least=0)
        time_mask_count: int = Define(25, "Time masks on each copy.", at_least=0)
        time_mask_max_ratio: float = Define(
            0.03, "The widest time mask, as a share of the utterance.", at_least=0, at_most=1
        )

    p: Params

    def __init__(self, p: Params) -> None:
        self.p = p

    def masked_copies(self, features: Padded, seed: Seed) -> Padded:
        """Returns the batch twice over, [2 * batch, time, bins], with other masks in each copy."""
        p, (values, lengths) = self.p, twice(features)
        _, time, bins = tf.unstack(tf.shape(values))
        frames = tf.cast(lengths, tf.float32)
        all_bins = tf.zeros_like(frames) + tf.cast(bins, tf.float32)
        widest = (p.time_mask_max_ratio * frames, tf.minimum(all_bins, p.freq_mask_max_bins))
        times = _spans(time, frames, widest[0], p.time_mask_count, seed.fold("time"))
        bands = _spans(bins, all_bins, widest[1], p.freq_mask_count, seed.fold("frequency"))
        masked = tf.expand_dims(times, 2) | tf.expand_dims(bands, 1)
        return Padded(tf.where(masked, tf.zeros([], values.dtype), values), lengths)

    def divergence_of_copies(self, log_probs: Padded) -> tf.Tensor:
        """Returns each copy's KL divergence from the other, which is held fixed, [2 * batch]."""
        other = tf.stop_gradient(tf.concat(tf.split(log_probs.values, 2)[::-1], 0))
        by_frame = tf.reduce_sum(tf.exp(other) * (other - log_probs.values), 2)
        return tf.reduce_sum(Padded(by_frame, log_probs.lengths).zeroed(), 1)


def twice(x: Padded) -> Padded:
    """Returns a batch followed by itself, with its columns."""
    both = Padded(*(tf.concat([each, each], 0) for each in x))
    columns = {name: tf.concat([each, each], 0) for name, each in x.columns.items()}
    return both.with_columns(columns) if columns else both


def _spans(
    size: tf.Tensor, ends: tf.Tensor, widest: tf.Tensor, count: int, seed: Seed
) -> tf.Tensor:
    """Returns [batch, size], True in `count` random spans that lie before each row's end."""
    draws = tf.random.stateless_uniform([2, count, tf.size(ends)], seed.tensor)
    widths = tf.floor(draws[0] * (tf.floor(widest) + 1))
    starts = tf.floor(draws[1] * (ends - widths + 1))
    offsets = tf.cast(tf.range(size), tf.float32) - tf.expand_dims(starts, 2)
    return tf.reduce_any((offsets >= 0) & (offsets < tf.expand_dims(widths, 2)), 0)
