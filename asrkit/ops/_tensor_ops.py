"""The typed faces of the C++ kernels. Each checks its shapes when the graph is built."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.core._padded import Padded, checked, to_int32, with_shape
from asrkit.corpus._audio import libsndfile
from asrkit.ops import _plain_features, _plain_losses
from asrkit.ops._library import kernels, needs_plain_forms, threads, under_xla
from asrkit.ops._plain_features import Filterbank

KALDI_ENERGY_FLOOR = float(np.finfo(np.float32).eps)


def read_audio(paths: tf.Tensor) -> tuple[Padded, tf.Tensor]:
    """Decodes files to mono samples in [-1, 1], padded with zeros. Also gives their rates."""
    paths = with_shape(tf.convert_to_tensor(paths, tf.string), "paths", ["batch"])
    return read_clips(paths, tf.fill([tf.size(paths), 4], np.int64(-1)), tolerant=False)


def read_clips(paths: tf.Tensor, clips: tf.Tensor, tolerant: bool) -> tuple[Padded, tf.Tensor]:
    """A row of `clips` is a Clip of audio_file.h. If `tolerant`, a fault gives the rate 0."""
    samples, lengths, rates = kernels().asrkit_read_audio(
        paths, clips, libsndfile=libsndfile(), tolerant=int(tolerant)
    )
    return Padded(samples, lengths), rates


def resample(audio: Padded, rates: tf.Tensor, new_rate: int) -> Padded:
    """Converts each row from its own rate. n samples become floor(n * new_rate / rate)."""
    rates = to_int32(with_shape(rates, "rates", ["batch"]), "rates")
    return Padded(*kernels().asrkit_resample(*_floats(audio, "audio"), rates, new_rate=new_rate))


def log_mel(
    audio: Padded,
    *,
    sample_rate: int = 16000,
    num_bins: int = 80,
    frame_length: int = 400,
    frame_step: int = 160,
    low_hertz: float = 20.0,
    high_hertz: float | None = None,
    preemphasis: float = 0.97,
    energy_floor: float = KALDI_ENERGY_FLOOR,
    mean: tf.Tensor | None = None,
    stddev: tf.Tensor | None = None,
) -> Padded:
    """Kaldi's filterbank features of samples in [-1, 1], less `mean`, over `stddev`."""
    mean = tf.zeros([num_bins]) if mean is None else tf.cast(mean, tf.float32)
    stddev = tf.ones([num_bins]) if stddev is None else tf.cast(stddev, tf.float32)
    high_hertz = sample_rate / 2 if high_hertz is None else high_hertz
    framing = (sample_rate, num_bins, frame_length, frame_step)
    bank = Filterbank(*framing, low_hertz, high_hertz, preemphasis, energy_floor)
    return _log_mel(audio, mean, stddev, bank)


def lingvo_log_mel(audio: Padded, mean: tf.Tensor, stddev: tf.Tensor) -> Padded:
    """The features in Lingvo's records, of samples at 16 kHz."""
    return _log_mel(audio, mean, stddev, Filterbank(16000, 80, 401, 160, 125, 7600, 0.97, 1, 1))


def _log_mel(audio: Padded, mean: tf.Tensor, stddev: tf.Tensor, bank: Filterbank) -> Padded:
    audio = _floats(audio, "audio")
    mean = with_shape(mean, "mean", [bank.num_bins])
    stddev = with_shape(stddev, "stddev", [bank.num_bins])
    if needs_plain_forms():
        return _plain_features.log_mel(audio, mean, stddev, bank)
    return Padded(*kernels().asrkit_log_mel(*audio, mean, stddev, **bank._asdict()))


def spec_augment(
    features: Padded,
    seeds: tf.Tensor,
    *,
    freq_mask_count: int = 0,
    freq_mask_max_bins: int = 0,
    time_mask_count: int = 0,
    time_mask_max_frames: int | None = None,
    time_mask_max_ratio: float = 1.0,
    time_masks_per_frame: float = 0.0,
    time_warp_max_frames: int = 0,
    freq_warp_bins: float = 0.0,
    filter_gain: float = 0.0,
) -> Padded:
    """Warps, filters, then masks with zeros. `seeds` has an integer for each row. Padding stays."""
    features = _floats(features, "features", "bins")
    augmented = kernels().asrkit_spec_augment(
        *features,
        tf.cast(with_shape(seeds, "seeds", ["batch"]), tf.int64),
        freq_mask_count=freq_mask_count,
        freq_mask_max_bins=freq_mask_max_bins,
        time_mask_count=time_mask_count,
        time_mask_max_frames=tf.int32.max if time_mask_max_frames is None else time_mask_max_frames,
        time_mask_max_ratio=time_mask_max_ratio,
        time_masks_per_frame=time_masks_per_frame,
        time_warp_max_frames=time_warp_max_frames,
        freq_warp_bins=freq_warp_bins,
        filter_gain=filter_gain,
    )
    return Padded(augmented, features.lengths)


def ctc_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """Each row's negative log likelihood, from logits [batch, time, classes]. Class 0 is blank.

    Where no alignment exists, the loss is infinite and its gradient is zero.
    """
    logits, labels = _floats(logits, "logits", "classes"), _integers(labels, "labels")
    if under_xla():
        return _plain_losses.ctc_loss(logits, labels)
    return _loss(kernels().asrkit_ctc_loss, kernels().asrkit_ctc_loss_gradient, logits, labels)


def transducer_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """As `ctc_loss`, from logits [batch, time, labels + 1, classes]."""
    labels = _integers(labels, "labels")
    width = labels.values.shape[1]
    logits = _floats(logits, "logits", "labels + 1" if width is None else width + 1, "classes")
    if under_xla():
        return _plain_losses.transducer_loss(logits, labels)
    library = kernels()
    return _loss(
        library.asrkit_transducer_loss, library.asrkit_transducer_loss_gradient, logits, labels
    )


def transducer_lattice(moves: Padded, label_lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss from [batch, time, labels + 1, 2]: the log probabilities of the blank and the label.

    Also gives the share of the alignments that make each move, which has no gradient.
    """
    values = tf.stop_gradient(moves.values)
    if under_xla():
        with tf.GradientTape() as tape:
            tape.watch(values)
            losses = _plain_losses.transducer_lattice(Padded(values, moves.lengths), label_lengths)
        shares = tf.stop_gradient(-tape.gradient(losses, values))
    else:
        losses, shares = kernels().asrkit_transducer_lattice(
            values, moves.lengths, label_lengths, threads=threads()
        )

    @tf.custom_gradient
    def loss(_: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.stop_gradient(losses), lambda up: -tf.reshape(up, [-1, 1, 1, 1]) * shares

    return loss(moves.values), tf.stop_gradient(shares)


def _integers(x: Padded, name: str) -> Padded:
    values, lengths = checked(x, name)
    return Padded(to_int32(values, name), lengths)


def _floats(x: Padded, name: str, *inner_axes: int | str) -> Padded:
    values, lengths = checked(x, name, *inner_axes)
    if not values.dtype.is_floating:
        raise ValueError(f"{name} must be floating point, but is {values.dtype.name}")
    return Padded(tf.cast(values, tf.float32), lengths)


def _loss(
    forward: Callable[..., Any], backward: Callable[..., Any], logits: Padded, labels: Padded
) -> tf.Tensor:
    rest = (logits.lengths, *labels)

    @tf.custom_gradient
    def loss(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        losses, *posteriors = forward(values, *rest, threads=threads())
        return losses, lambda up: backward(values, *rest, up, *posteriors, threads=threads())

    return loss(logits.values)
