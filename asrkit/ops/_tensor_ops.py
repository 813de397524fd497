"""The Python functions of the C++ kernels. Each checks its shapes when the graph is built."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.core._padded import Padded, checked, to_int32, with_shape
from asrkit.corpus._audio import libsndfile
from asrkit.ops import _plain_features, _plain_losses, _plain_spec_augment
from asrkit.ops._library import kernels, needs_plain_forms, threads, under_xla
from asrkit.ops._plain_features import Filterbank

KALDI_ENERGY_FLOOR = float(np.finfo(np.float32).eps)


def read_audio(paths: tf.Tensor) -> tuple[Padded, tf.Tensor]:
    """Returns files' mono samples in [-1, 1], [batch, time], and their sample rates, [batch]."""
    paths = with_shape(tf.convert_to_tensor(paths, tf.string), "paths", ["batch"])
    return read_clips(paths, tf.fill([tf.size(paths), 4], np.int64(-1)), tolerant=False)


def read_clips(
    paths: tf.Tensor,
    clips: tf.Tensor,
    tolerant: bool,
    embedded: tf.Tensor | None = None,
    width: tf.Tensor | None = None,
) -> tuple[Padded, tf.Tensor]:
    """Returns what `read_audio` does, for parts of files or for records in shards.

    `clips` is [batch, 4]: the record, start, count and channel of audio/audio_file.h's Clip. If
    `tolerant`, an unreadable clip gets no samples and the rate 0, and is no error. `embedded` is
    [batch, 2]: the size and skip of audio/embedded.h, where the size 0 means no embedded file.
    With a `width`, the samples are int16, and are padded or cut to that many.
    """
    embedded = tf.zeros_like(clips[:, :2]) if embedded is None else embedded
    inputs = [paths, tf.concat([clips, embedded], 1), *([] if width is None else [[width]])]
    read = kernels().asrkit_read_audio if width is None else kernels().asrkit_read_integers
    samples, lengths, rates = read(*inputs, libsndfile=libsndfile(), tolerant=int(tolerant))
    return Padded(samples, lengths), rates


def resample(audio: Padded, rates: tf.Tensor, new_rate: int) -> Padded:
    """Returns audio [batch, time] at `new_rate`, given each row's own rate, [batch].

    n samples become floor(n * new_rate / rate).
    """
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
    """Returns Kaldi's log-mel features, [batch, frames, bins], of samples in [-1, 1].

    `mean` [bins] is subtracted from them, and they are then divided by `stddev` [bins].
    """
    mean = tf.zeros([num_bins]) if mean is None else tf.cast(mean, tf.float32)
    stddev = tf.ones([num_bins]) if stddev is None else tf.cast(stddev, tf.float32)
    high_hertz = sample_rate / 2 if high_hertz is None else high_hertz
    framing = (sample_rate, num_bins, frame_length, frame_step)
    bank = Filterbank(*framing, low_hertz, high_hertz, preemphasis, energy_floor)
    return _log_mel(audio, mean, stddev, bank)


def lingvo_log_mel(audio: Padded, mean: tf.Tensor, stddev: tf.Tensor) -> Padded:
    """Returns normalised features like Lingvo's, [batch, frames, 80], of samples at 16 kHz."""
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
    """Returns features [batch, time, bins] after warps, a filter, and masks of zeros.

    `seeds` has an integer for each row. The padding is left as it is.
    """
    features = _floats(features, "features", "bins")
    seeds = tf.cast(with_shape(seeds, "seeds", ["batch"]), tf.int64)
    settings = _plain_spec_augment.Settings(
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
    if under_xla():
        augmented = _plain_spec_augment.spec_augment(features, seeds, settings)
    else:
        augmented = kernels().asrkit_spec_augment(*features, seeds, **settings._asdict())
    return Padded(augmented, features.lengths)


def ctc_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """Returns the negative log likelihoods, [batch], from logits [batch, time, classes].

    Class 0 is the blank. Where no alignment exists, the loss is infinite and its gradient is zero.
    """
    logits, labels = _floats(logits, "logits", "classes"), _integers(labels, "labels")
    if under_xla():
        return _plain_losses.ctc_loss(logits, labels)
    return _loss(kernels().asrkit_ctc_loss, kernels().asrkit_ctc_loss_gradient, logits, labels)


def transducer_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """Returns the negative log likelihoods, [batch], from [batch, time, labels + 1, classes].

    The blank and the lack of an alignment are as in `ctc_loss`.
    """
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
    """Returns the transducer loss, [batch], and the posterior of each move, without a gradient.

    `moves` and the posteriors are [batch, time, labels + 1, 2]. `moves` has the log probabilities
    of the blank and of the next label.
    """
    values = tf.stop_gradient(moves.values)
    if under_xla():
        with tf.GradientTape() as tape:
            tape.watch(values)
            losses = _plain_losses.transducer_lattice(Padded(values, moves.lengths), label_lengths)
        posteriors = tf.stop_gradient(-tape.gradient(losses, values))
    else:
        losses, posteriors = kernels().asrkit_transducer_lattice(
            values, moves.lengths, label_lengths, threads=threads()
        )

    @tf.custom_gradient
    def loss(_: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.stop_gradient(losses), lambda up: -tf.reshape(up, [-1, 1, 1, 1]) * posteriors

    return loss(moves.values), tf.stop_gradient(posteriors)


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
    """Returns the loss from a `forward` op, with the op `backward` as its gradient."""
    rest = (logits.lengths, *labels)

    @tf.custom_gradient
    def loss(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        losses, *posteriors = forward(values, *rest, threads=threads())
        return losses, lambda up: backward(values, *rest, up, *posteriors, threads=threads())

    return loss(logits.values)
