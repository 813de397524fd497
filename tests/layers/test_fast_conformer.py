"""The FastConformer and its front end keep their contracts, and its kernels match plain forms."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import testing
from asrkit.core import Padded, Seed
from asrkit.inputs import ParakeetLogMel
from asrkit.layers import FastConformer, FastConformerLayout
from asrkit.ops._packed import Packing, plain_relative_attention
from asrkit.ops._separable_subsampling import plain_separable_subsampling, separable_subsampling


def encoder(num_blocks):
    tf.random.set_seed(1)  # Under some weights, all three channels of the subsampling are dead.
    sizes = {"dim": 8, "num_heads": 2, "feed_forward_dim": 6, "subsampling_channels": 3}
    layout = FastConformerLayout.Params(num_blocks=num_blocks, **sizes)
    return FastConformer.Params(layout=layout).Instantiate(10)


def noise(*shapes):
    random = np.random.default_rng(0)
    return [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]


def assert_same_with_gradients(native, plain, inputs):
    results = []
    for function in (native, plain):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        results.append([y, *tape.gradient(y, inputs, noise(y.shape)[0])])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def test_the_front_end_keeps_its_contract():
    testing.check_frontend(ParakeetLogMel.Params())


def test_packed_attention_is_the_plain_one():
    lengths = tf.constant([25, 0, 53, 1, 24])

    def native(query, key, value, *rest):
        packing = Packing.of(Padded(query, lengths))
        y = packing.relative_attention(*map(packing.pack, (query, key, value)), *rest)
        return packing.unpack(y).values

    def plain(*inputs):
        return Padded(plain_relative_attention(lengths, *inputs), lengths).zeroed()

    inputs = noise(*[[5, 55, 15]] * 3, *[[1, 55, 15]] * 2, *[[3, 5]] * 2)
    assert_same_with_gradients(native, plain, inputs)


def test_the_fused_convolution_is_the_unfused_one():
    packing = Packing.of(Padded(tf.zeros([5, 12, 1]), tf.constant([12, 0, 1, 3, 7])))
    inputs = noise([1, 23, 520], [1, 5, 260, 1], [260], [260])
    assert_same_with_gradients(packing.convolution, packing.unfused_convolution, inputs)


@pytest.mark.parametrize("bins", [1, 13, 16])
def test_the_fused_subsampling_is_the_plain_one(bins):
    lengths = tf.constant([201, 0, 1, 96, 97, 98, 99, 101, 7])
    functions = (
        lambda x, *weights, f=f: f(Padded(x, lengths), *weights)
        for f in (separable_subsampling, plain_separable_subsampling)
    )
    inputs = noise([9, 201, bins], [3, 3, 3, 9], [3, 9], [2, 9, 9], [2, 9])
    assert_same_with_gradients(*functions, inputs)


def test_a_block_that_was_changed_does_not_run_as_the_others():
    layer, x = encoder(3), Padded(noise([2, 40, 10])[0], tf.constant([40, 17]))
    before = layer(x).values
    layer.blocks[1].feed_forward_in._activation = tf.tanh
    after = layer(x).values
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after, tf.function(layer)(x).values, atol=1e-5)


def test_recomputing_changes_no_gradient():
    layer, x = encoder(1), Padded(noise([2, 40, 10])[0], tf.constant([40, 17]))
    upstream = noise(layer(x).values.shape)[0]

    def gradients(recompute):
        layer.p = layer.p.Copy().Set(recompute=recompute)
        with tf.GradientTape() as tape:
            y = layer(x, Seed(tf.constant([1, 2]))).values
        return tape.gradient(y, layer.trainable_variables, upstream)

    found = map(tf.function(gradients, autograph=False), (False, True))
    for kept, recomputed in zip(*found, strict=True):
        np.testing.assert_allclose(kept, recomputed, atol=1e-5)
