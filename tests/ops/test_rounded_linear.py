"""Frozen dense layers in 16-bit integers, against float64."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.ops._frozen_linear import frozen_linear


def both_passes(x, kernel, bias, upstream):
    x, kernel, bias, upstream = (
        tf.constant(each, tf.float32) for each in (x, kernel, bias, upstream)
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = frozen_linear(x, kernel, bias, rounds=True)
    return y.numpy(), tape.gradient(y, x, upstream).numpy()


def operands(rows, inputs, outputs):
    """The rows differ in size by many powers of ten, as gradients do."""
    random = np.random.default_rng(0)
    sizes = 10 ** random.uniform(-12, 3, [1, rows, 1])
    x, upstream = (sizes * random.normal(size=[1, rows, each]) for each in (inputs, outputs))
    return x, random.normal(size=[inputs, outputs]), np.zeros(outputs), upstream


@pytest.mark.parametrize(
    "sizes", [(1, 256, 256), (47, 512, 768), (12, 256, 128), (5, 250, 7), (0, 256, 256)]
)
def test_each_row_is_within_a_thousandth(sizes):
    x, kernel, bias, upstream = operands(*sizes)
    expected = x @ kernel, upstream @ kernel.T
    for found, exact in zip(both_passes(x, kernel, bias, upstream), expected, strict=True):
        assert found.shape == exact.shape
        assert np.all(np.linalg.norm(found - exact, axis=2) <= 1e-3 * np.linalg.norm(exact, axis=2))


def test_the_largest_sums_do_not_overflow_and_the_bias_is_added():
    ones, bias = np.ones([1, 7, 512]), np.arange(512.0)
    y, by_x = both_passes(ones, np.full([512, 512], -2.0), bias, -ones)
    np.testing.assert_allclose(y, ones * (bias - 1024), rtol=1e-5)
    np.testing.assert_allclose(by_x, 1024 * ones, rtol=1e-5)


def test_a_row_does_not_depend_on_the_others_and_keeps_its_nan():
    x, kernel, bias, upstream = operands(20, 256, 256)
    x[0, 3, 5] = upstream[0, 3, 5] = np.nan
    x[0, 4] = upstream[0, 4] = 0
    alone = both_passes(x[:, 7:9], kernel, bias, upstream[:, 7:9])
    for found, part in zip(both_passes(x, kernel, bias, upstream), alone, strict=True):
        np.testing.assert_array_equal(found[:, 7:9], part)
        assert np.isnan(found[0, 3]).all()
        assert not found[0, 4].any()
