"""Tries a front end on made-up audio, to see that it is what it declares."""

import numbers

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit.core import Padded
from asrkit.inputs._frontends import Frontend


def require_sizes(frontend: Frontend) -> None:
    """Raises UserError unless a front end has declared its four sizes."""
    for name in ("sample_rate", "feature_dim", "hop_samples", "window_samples"):
        size = getattr(frontend, name, 0)
        is_positive = isinstance(size, numbers.Integral) and int(size) > 0
        if not (is_positive or (size is None and name == "window_samples")):
            raise UserError(f"{type(frontend).__name__} must set {name} to a positive integer")


def require_frame_counts(frontend: Frontend) -> None:
    """Raises UserError unless it gives the frames that batches are planned by."""
    name, hop = type(frontend).__name__, frontend.hop_samples
    window = frontend.window_samples or hop
    lengths = np.array([window + 9 * hop, window + 9 * hop - 1, window, window - 1, 0])
    samples = np.tile(swelling_noise(lengths[0]), [len(lengths), 1])
    with tf.device("CPU"), user_code(f"{name} computed the features of made-up audio"):
        audio = Padded(tf.constant(samples), tf.constant(lengths, tf.int32))
        features = frontend.compute_features(Padded(audio.zeroed(), audio.lengths))
        planned = np.asarray(frontend.count_frames(lengths))
    if not isinstance(features, Padded):
        raise UserError(f"{name}.compute_features must return a Padded")
    shape, dtype = features.values.shape, features.values.dtype
    if len(shape) != 3 or shape[2] != frontend.feature_dim or dtype != tf.float32:
        raise UserError(
            f"{name}.compute_features must return float32 [batch, time, {frontend.feature_dim}], "
            f"but returns {dtype.name} {list(shape)}"
        )
    given = np.minimum(features.lengths, shape[1])
    if not np.array_equal(given, planned):
        raise UserError(
            f"{name} makes {given.tolist()} frames of {lengths.tolist()} samples, but its "
            f"count_frames says {planned.tolist()}. Correct that, hop_samples or window_samples."
        )


def has_local_frames(frontend: Frontend) -> bool:
    """Returns whether each frame comes out the same from its declared window alone."""
    window, hop = frontend.window_samples, frontend.hop_samples
    if window is None:
        return False
    samples = swelling_noise(window + 15 * hop)

    def features(part: NDArray[np.float32]) -> NDArray[np.float32]:
        audio = Padded(tf.constant(part[np.newaxis]), tf.constant([len(part)]))
        values, lengths = frontend.normalized_features(audio)
        return values.numpy()[0, : int(lengths[0])]

    doing = f"{type(frontend).__name__} computed single frames"
    with tf.init_scope(), tf.device("CPU"), user_code(doing):
        whole = features(samples)
        alone = np.concatenate([features(samples[n * hop :][:window]) for n in (0, 7, 15)])
    if (len(whole), len(alone)) != (16, 3):
        return False
    return np.allclose(alone, whole[[0, 7, 15]], rtol=1e-3, atol=1e-3 * np.abs(whole).max())


def swelling_noise(count: int) -> NDArray[np.float32]:
    """Returns noise that rises by 100 dB, so that any dependence on a distant level shows."""
    noise = np.random.RandomState(0).uniform(-1, 1, count)
    return (noise * np.logspace(-5, 0, count)).astype(np.float32)
