"""Each fused kernel against its plain form, gradients included."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from asrkit.core import Padded
from asrkit.ops import _fused, _plain_layers
from asrkit.ops._library import kernels
from asrkit.ops._plain_layers import AttentionSpan, Window

quick = settings(max_examples=25, deadline=None, derandomize=True)
all_lengths = st.lists(st.integers(0, 70), min_size=1, max_size=3).filter(any)


def randoms(*shapes):
    generator = np.random.default_rng(0)
    return [tf.constant(generator.normal(size=shape), tf.float32) for shape in shapes]


def padded(values, lengths):
    """Returns a Padded with NaN in the padding, which must reach no result or gradient."""
    valid = np.arange(values.shape[1]) < np.array(lengths)[:, np.newaxis]
    nans = np.where(valid, 0, np.nan).reshape(valid.shape + (1,) * (values.shape.rank - 2))
    return Padded(values + nans.astype(np.float32), tf.constant(lengths))


def results(call, module, tensors):
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = call(module, *tensors)
    return [y, *tape.gradient(y, tensors, randoms(y.shape)[0])]


def assert_equal_forms(call, *shapes):
    tensors = randoms(*shapes)
    for ours, plain in zip(
        *(results(call, m, tensors) for m in (_fused, _plain_layers)), strict=True
    ):
        assert ours.shape == plain.shape
        assert np.isfinite(ours).all()
        # The plain gate's gradient is NaN where its input is, in the padding. Ours is zero.
        plain = np.nan_to_num(plain)
        np.testing.assert_allclose(ours, plain, atol=2e-5 * np.abs(plain).max(initial=1))


def test_the_layers_run_the_kernels_in_float32_and_outside_xla_alone():
    def ops(dtype, **options):
        traced = tf.function(_fused.swish, autograph=False, **options)
        graph = traced.get_concrete_function(tf.TensorSpec([None, 2, 3], dtype)).graph
        return {op.type for op in graph.get_operations()}

    assert "AsrkitSwish" in ops(tf.float32)
    assert "AsrkitSwish" not in ops(tf.float32, jit_compile=True) | ops(tf.bfloat16)


@quick
@given(st.lists(st.integers(0, 9), max_size=3), st.integers(1, 60), st.integers(1, 60))
@example([3, 211], 401, 203)
def test_linear(leading, inputs, outputs):
    shapes = [*leading, inputs], [inputs, outputs], [outputs]
    assert_equal_forms(lambda ops, *tensors: ops.linear(*tensors), *shapes)


@quick
@given(st.lists(st.integers(0, 9), max_size=3), st.integers(3, 60))
@example([3, 211], 401)
def test_layer_norm_activations_and_dropout(leading, dim):
    shape, seed = [*leading, dim], tf.constant([-(2**61) - 5, 2**40 + dim], tf.int64)
    assert_equal_forms(lambda ops, x, *rest: ops.layer_norm(x + 3, *rest), shape, [dim], [dim])
    assert_equal_forms(lambda ops, x: ops.swish(x**5), shape)
    assert_equal_forms(lambda ops, x: ops.gelu(x**5), shape)
    assert_equal_forms(lambda ops, x: ops.gelu(x), shape)
    assert_equal_forms(lambda ops, x: ops.dropout(x, seed, 3 * 2**30, 1.5), shape)


@pytest.mark.parametrize("shape", [[0, 1, 2], [2, 3, 5], [3, 211, 401]])
def test_add_dropped(shape):
    seed = tf.constant([3, -(2**40)], tf.int64)
    assert_equal_forms(lambda ops, x, y: ops.add_dropped(x, seed, y, 2**30, 0.7), shape, shape)


def test_xla_drops_the_same_values():
    (x,), seed = randoms([2, 30, 40]), tf.constant([-7, 2**50 + 1], tf.int64)
    compiled = tf.function(_fused.dropout, autograph=False, jit_compile=True)
    np.testing.assert_array_equal(
        compiled(x, seed, 2**31, 2.0), _fused.dropout(x, seed, 2**31, 2.0)
    )


def test_a_compiled_dropout_holds_no_table_of_its_indices():
    compiled = tf.function(_fused.dropout, autograph=False, jit_compile=True)
    arguments = tf.zeros([16, 375, 256]), tf.constant([1, 2], tf.int64), 2**31, 2.0
    assert len(compiled.experimental_get_compiler_ir(*arguments)("hlo_serialized")) < 100_000


@quick
@given(all_lengths, st.integers(1, 20), st.integers(1, 11), st.integers(0, 10))
@example([200, 150, 1], 100, 31, 15)
def test_gated_convolution(lengths, dim, taps, before):
    assert_equal_forms(
        lambda ops, x, kernel: ops.gated_convolution(padded(x, lengths), kernel, before % taps),
        [len(lengths), max(lengths), 2 * dim],
        [1, taps, dim, 1],
    )


@pytest.mark.parametrize(("taps", "before"), [(1, 0), (4, 1), (5, 4)])
def test_depthwise_convolution(taps, before):
    assert_equal_forms(
        lambda ops, x, kernel: ops.depthwise_convolution(padded(x, [20, 3, 0]), kernel, before),
        [3, 20, 7],
        [1, taps, 7, 1],
    )


def test_a_wide_depthwise_convolution_ends_in_bfloat16():
    x, kernel = randoms([1, 40, 8], [1, 15, 8, 1])
    exact, rounded = (
        _fused.depthwise_convolution(Padded(tf.cast(x, dtype), tf.constant([40])), kernel, 7)
        for dtype in (tf.float32, tf.bfloat16)
    )
    assert rounded.dtype == tf.bfloat16
    np.testing.assert_allclose(tf.cast(rounded, tf.float32), exact, atol=0.1)


windows = st.builds(Window, st.integers(1, 2), st.integers(0, 1), st.integers(0, 1))


@quick
@given(all_lengths, st.integers(1, 41), st.integers(1, 5), st.integers(1, 9), windows)
@example([24, 23], 40, 1, 4, Window(2, 0, 1))  # Whole blocks, with nothing over.
@example([14, 13], 40, 2, 4, Window(1, 0, 0))
@example([23, 22], 40, 30, 30, Window(2, 1, 1))
@example([7], 500, 2, 2, Window(1, 1, 1))  # Blocks of one frame.
@example([7], 500, 2, 2, Window(2, 1, 1))
def test_convolution(lengths, bins, inputs, outputs, window):
    assert_equal_forms(
        lambda ops, x, *weights: ops.convolution(padded(x, lengths), *weights, window),
        [len(lengths), max(*lengths, 3), bins, inputs],
        [3, 3, inputs, outputs],
        [outputs],
    )


@quick
@given(*(st.integers(1, most) for most in (3, 40, 11, 5, 20, 30)))
@example(2, 700, 3, 2, 100, 60)
def test_strided_convolution(batch, more, width, stride, inputs, outputs):
    shapes = [batch, width - 1 + more, inputs], [width, inputs, outputs], [outputs]
    assert_equal_forms(lambda ops, *tensors: ops.strided_convolution(*tensors, stride), *shapes)


bound = st.none() | st.integers(0, 20)
spans = st.builds(AttentionSpan, bound, st.none(), st.none()) | st.builds(
    AttentionSpan, bound, st.integers(1, 20), bound
)


@quick
@given(all_lengths, st.integers(1, 3), st.integers(1, 10), st.integers(0, 9), spans, st.booleans())
@example([300, 129], 4, 18, 0, AttentionSpan(), True)
def test_self_attention(lengths, heads, half, past, span, rotary):
    lengths = [past + each for each in lengths]
    assert_equal_forms(
        lambda ops, x: ops.self_attention(padded(x, lengths), heads, past, span, rotary),
        [len(lengths), max(lengths), 6 * heads * half],
    )


@pytest.mark.parametrize("kept", [0, 2, 5])
def test_self_attention_with_a_past_that_is_not_full(kept):
    span, past_lengths = AttentionSpan(None, 2, 5), tf.constant([kept])
    assert_equal_forms(
        lambda ops, x: ops.self_attention(padded(x, [9]), 2, 5, span, True, past_lengths),
        [1, 11, 24],
    )


def test_no_bit_depends_on_the_number_of_threads(monkeypatch):
    def network(ops, x, kernel, bias, linear, scale, depthwise):
        lengths = tf.constant([101, 70, 33])
        x = ops.convolution(Padded(x, 2 * lengths), kernel, bias, Window(2, 1, 1))
        x = ops.linear(tf.reshape(x, [3, 101, -1]), linear, scale)
        x = ops.dropout(ops.swish(ops.layer_norm(x, scale, scale)), np.int64([1, 2]), 2**30, 2.0)
        x = ops.self_attention(Padded(x, lengths), 2, 0, AttentionSpan())
        return ops.gated_convolution(Padded(x, lengths), depthwise, 4)

    tensors = randoms([3, 202, 21, 5], [3, 3, 5, 19], [19], [209, 444], [444], [1, 31, 74, 1])
    runs = []
    for threads in (1, 2, 7):
        monkeypatch.setattr(_fused, "threads", lambda threads=threads: threads)
        runs.append([each.numpy() for each in results(network, _fused, tensors)])
    np.testing.assert_equal(runs[1:], [runs[0]] * 2)


def test_a_nan_is_not_hidden_from_the_trainer():
    x, ones = Padded(tf.fill([1, 4, 6], np.nan), tf.constant([4])), tf.ones([6])
    image = Padded(x.values[..., None], x.lengths)
    for y in (
        _fused.swish(x.values),
        _fused.gelu(x.values),
        _fused.layer_norm(x.values, ones, ones),
        _fused.self_attention(x, 1, 0, AttentionSpan()),
        _fused.gated_convolution(x, tf.ones([1, 3, 3, 1]), 1),
        _fused.convolution(image, tf.ones([3, 3, 1, 6]), ones, Window(2, 1, 1)),
    ):
        assert np.isnan(y).all()


@pytest.mark.parametrize(
    ("width", "length", "bounds", "message"),
    [
        (5, 4, [0, 1, 1, 1], "a query, a key and a value"),
        (6, 5, [0, 1, 1, 1], r"lengths\[0\] is 5"),
        (6, 4, [5, 1, 1, 1], "out of range"),
        (6, 4, [0, 1, 0, 1], "out of range"),
    ],
)
def test_attention_refuses_what_would_read_out_of_bounds(width, length, bounds, message):
    x, turns = tf.ones([1, 4, width]), tf.ones([4, 1])
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        kernels().asrkit_attention(x, [length], bounds, turns, turns, heads=1, threads=1)
