"""The kernels that only large matrices and long sequences reach, against NumPy in float64."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.core import Padded
from asrkit.ops import _fused
from asrkit.ops._plain_layers import AttentionSpan


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def linear_and_its_transpose(x, kernel, bias, upstream):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = _fused.linear(x, tf.constant(kernel), tf.constant(bias))
    return y.numpy(), tape.gradient(y, x, tf.constant(upstream)).numpy()


@pytest.mark.parametrize(("inputs", "outputs"), [(261, 583), (640, 224), (35, 4131)])
def test_a_row_has_the_same_bits_among_any_number_of_rows(monkeypatch, inputs, outputs):
    x, kernel, bias = normal(77, inputs), normal(inputs, outputs), normal(outputs)
    upstream = normal(77, outputs)
    y, by_x = linear_and_its_transpose(x, kernel, bias, upstream)
    np.testing.assert_allclose(y, x.astype(float) @ kernel + bias, atol=3e-4)
    np.testing.assert_allclose(by_x, upstream.astype(float) @ kernel.T, atol=1e-3)
    for rows in [*range(1, 32), 50]:
        monkeypatch.setattr(_fused, "threads", lambda rows=rows: 1 + rows % 5)
        found = linear_and_its_transpose(x[:rows], kernel, bias, upstream[:rows])
        np.testing.assert_array_equal(found[0], y[:rows])
        np.testing.assert_array_equal(found[1], by_x[:rows])


def attention(x, lengths):
    padded = Padded(tf.constant(x), tf.constant(lengths))
    return _fused.self_attention(padded, 2, 0, AttentionSpan(), rotary=False).numpy()


@pytest.mark.parametrize(("size", "scale"), [(8, 1), (24, 6)])
def test_attention_over_a_long_sequence(size, scale):
    lengths, x = [641, 512, 403], scale * normal(3, 641, 6 * size)
    x[1, 512:] = x[2, 403:] = np.nan
    for row, y, length in zip(x, attention(x, lengths), lengths, strict=True):
        q, k, v = row[:length].astype(float).reshape(length, 3, 2, size).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1) / size**0.5
        weights = np.exp(scores - scores.max(2, keepdims=True))
        expected = (weights / weights.sum(2, keepdims=True)) @ v
        np.testing.assert_allclose(y[:length], np.hstack(expected), atol=1e-5 * scale**3)
        assert not y[length:].any()


def test_long_attention_does_not_hide_a_nan():
    x = normal(1, 450, 48)
    x[0, 200, 17] = np.nan  # In a key of the first head.
    y = attention(x, [450])
    assert np.isnan(y[..., :8]).all()
    assert np.isfinite(y[..., 8:]).all()
