"""Products in 8 bits, as ONNX Runtime computes them."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from asrkit.core import named_weights
from asrkit.inference._runtimes import OnnxSession
from asrkit.inference.export._onnx_conversion import OnnxConverter
from asrkit.inference.export._onnx_files import write_onnx
from asrkit.inference.export._rounding import rounded, rounded_for_products
from asrkit.layers import FeedForward, Linear
from asrkit.ops._decoder_steps import row_products

RANDOM = np.random.default_rng(0)


def in_int8(module, function, spec, file):
    graph = OnnxConverter(named_weights(module), True).convert(lambda x: {"y": function(x)}, [spec])
    write_onnx(file, graph)
    onnx.checker.check_model(str(file))
    session = OnnxSession(str(file))
    return lambda x: session.run({"x": x})["y"], [each.op_type for each in graph.model.graph.node]


def error_of(found, expected):
    return np.std(found - expected) / np.std(expected - np.mean(expected, -2, keepdims=True))


@pytest.mark.parametrize("rows", [1, 2, 7, 64])
def test_no_two_neighbours_can_overflow_16_bits(rows):
    matrix = np.float32(RANDOM.choice([-1, 1, 0.9, 0], [rows, 50]))
    values, scales = rounded_for_products(matrix)
    pairs = np.pad(values.astype(int), [(0, rows % 2), (0, 0)]).reshape(-1, 2, 50)
    assert max(np.maximum(sign * pairs, 0).sum(1).max() for sign in (1, -1)) * 255 < 2**15
    assert (np.abs(values * scales - matrix) <= 0.51 * scales).all()
    assert (scales <= 2.001 * rounded(matrix)[1]).all()


def test_a_product_of_extremes_is_right_and_no_row_depends_on_another(tmp_path):
    layer = Linear(64, 32)
    layer.kernel.assign(
        np.float32(RANDOM.choice([-1, 1], [1, 32]) * RANDOM.uniform(0.9, 1, [64, 32]))
    )
    run, ops = in_int8(layer, layer, tf.TensorSpec([None, None, 64], name="x"), tmp_path / "m")
    assert "MatMulInteger" in ops
    assert "MatMul" not in ops

    x = np.float32(RANDOM.uniform(0.9, 1, [2, 3, 64]) * [[[1], [1e-3], [0]], [[1e3], [-1], [5]]])
    np.testing.assert_allclose(run(x), layer(tf.constant(x)), rtol=0.01)
    np.testing.assert_array_equal(run(x)[0, 1], run(x[:1, 1:2])[0, 0])


def test_a_norms_outlying_channels_do_not_drown_the_others(tmp_path):
    module, outliers = FeedForward(64, 64), np.float32(np.arange(64) < 2)
    module.norm.bias.assign(300 * outliers)
    module.norm.scale.assign(1 + 30 * outliers)
    module.hidden.kernel.assign(module.hidden.kernel * (1 - 0.999 * outliers[:, None]))
    run, _ = in_int8(module, module, tf.TensorSpec([1, None, 64], name="x"), tmp_path / "m")
    x = RANDOM.standard_normal([1, 50, 64], np.float32)
    assert error_of(run(x), module(tf.constant(x)).numpy()) < 0.03


def test_a_tied_embedding_is_stored_once(tmp_path):
    module = Linear(2000, 64)

    def tied(ids):
        return row_products(tf.gather(module.kernel, ids), module.kernel)

    run, _ = in_int8(module, tied, tf.TensorSpec([None], tf.int32, "x"), tmp_path / "m")
    ids, table = np.array([3, 1999, 0], np.int32), module.kernel.numpy()
    assert error_of(run(ids), table[ids] @ table.T) < 0.02
    assert (tmp_path / "m").stat().st_size < 1.1 * table.size
