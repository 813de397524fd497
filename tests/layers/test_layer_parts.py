"""The public parts, and the E-Branchformer that is made of them, against NumPy."""

import ast
import importlib
import inspect
import math

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, layers, testing
from asrkit.core import Padded, Seed, named_weights, stages_of
from asrkit.layers import Chunks, EBranchformer
from support.random_models import with_random_weights


@pytest.fixture(autouse=True)
def _seeded():
    tf.random.set_seed(0)


def dense(module, x):
    return x @ module.kernel.numpy() + module.bias.numpy()


def norm(module, x):
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    return x * module.scale.numpy() + module.bias.numpy()


def feed_forward(module, x):
    hidden = dense(module.hidden, norm(module.norm, x))
    return dense(module.output, hidden / (1 + np.exp(-hidden)))


def depthwise(module, x, causal):
    kernel = module.kernel.numpy()[0, :, :, 0]
    before = len(kernel) - 1 if causal else len(kernel) // 2
    x = np.pad(x, [(before, len(kernel) - 1 - before), (0, 0)])
    channels = [np.correlate(x[:, n], kernel[:, n]) for n in range(x.shape[1])]
    return np.stack(channels, 1) + module.bias.numpy()


def rotated(x):
    """Applies rotary positions to one head, as a product of complex numbers."""
    half = x.shape[1] // 2
    angles = np.outer(np.arange(len(x)), 10000.0 ** -(np.arange(half) / half))
    z = (x[:, :half] + 1j * x[:, half:]) * np.exp(1j * angles)
    return np.concatenate([z.real, z.imag], 1)


def two_heads(query, key, value, visible, rotate=rotated):
    heads = []
    for q, k, v in zip(*(np.split(each, 2, 1) for each in (query, key, value)), strict=True):
        weights = np.exp(rotate(q) @ rotate(k).T / np.sqrt(q.shape[1])) * visible
        heads.append(weights / weights.sum(1, keepdims=True) @ v)
    return np.concatenate(heads, 1)


def self_attention(module, x, visible):
    projected = np.split(dense(module.query_key_value, norm(module.norm, x)), 3, 1)
    return dense(module.output, two_heads(*projected, visible))


def e_branchformer_block(block, x, visible, causal):
    x = x + feed_forward(block.feed_forward_in, x) / 2
    hidden = dense(block.mlp.hidden, norm(block.mlp.norm, x))
    value, gate = np.split(hidden * (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2, 2, 1)
    gate = depthwise(block.mlp.convolution, norm(block.mlp.gate_norm, gate), causal)
    branches = [self_attention(block.attention, x, visible), dense(block.mlp.output, value * gate)]
    both = np.concatenate(branches, 1)
    x = x + dense(block.merge, both + depthwise(block.merge_convolution, both, causal))
    return norm(block.norm, x + feed_forward(block.feed_forward_out, x) / 2)


def small(**changes):
    p = EBranchformer.Params(dim=8, num_blocks=2, num_heads=2, kernel_size=5, merge_kernel_size=3)
    return with_random_weights(p.Set(**changes).Instantiate(6))


@pytest.mark.parametrize("chunks", [None, Chunks.Params(size=3, history=2)])
def test_an_e_branchformer_block_is_the_papers(chunks):
    encoder = small(chunks=chunks)
    _, first, second = stages_of(encoder, testing.random_padded([44], 6))
    starts, keys = np.arange(11)[:, None] // 3 * 3, np.arange(11)
    visible = (starts - 2 <= keys) & (keys < starts + 3) if chunks else 1
    x = first.values[0].numpy().astype(np.float64)
    expected = e_branchformer_block(encoder.blocks[1], x, visible, causal=bool(chunks))
    np.testing.assert_allclose(second.values[0], expected, atol=1e-4)


def test_the_e_branchformer_imports_only_public_names():
    faces = ["asrkit", "asrkit.core", "asrkit.hyperparams", "asrkit.layers"]
    public = {name for face in faces for name in importlib.import_module(face).__all__}
    nodes = ast.walk(ast.parse(inspect.getsource(inspect.getmodule(EBranchformer))))
    imports = [
        each for each in nodes if isinstance(each, ast.ImportFrom) and "asrkit" in each.module
    ]
    assert {name.name for each in imports for name in each.names} <= public


def test_a_streaming_e_branchformer_lowers_with_static_shapes():
    encoder = small(num_blocks=1, chunks=Chunks.Params())

    @tf.function(autograph=False, jit_compile=True)
    def gradients(values, lengths, key):
        with tf.GradientTape() as tape:
            y = encoder(Padded(tf.cast(values, tf.bfloat16), lengths), Seed(key)).zeroed()
        return tape.gradient(y, named_weights(encoder))

    arguments = (*testing.random_padded([20, 9], 6), tf.constant([0, 1]))
    hlo = gradients.experimental_get_compiler_ir(*arguments)(stage="hlo")
    assert [each for each in ("<=", "f64[", "custom-call") if each in hlo] == []


def test_a_decoders_self_attention_is_causal_whole_and_a_position_at_a_time():
    attention = with_random_weights(layers.CausalSelfAttention(8, 2))
    x, state = testing.random_padded([5], 8).values, attention.initial_state(1)
    expected = self_attention(attention, x[0].numpy(), np.tri(5))
    np.testing.assert_allclose(attention(x, state)[0][0], expected, atol=1e-5)
    for position in range(5):
        y, state = attention(x[:, position : position + 1], state)
        np.testing.assert_allclose(y[0, 0], expected[position], atol=1e-5)


def test_cross_attention_reads_only_the_valid_frames_of_its_source():
    attention = with_random_weights(layers.CrossAttention(8, 3, 2))
    x, source = testing.random_padded([5], 8).values, testing.random_padded([4], 3)
    y, weights = attention(x, attention.memory(testing.pad_with_nan(source, 2)))
    query = dense(attention.query, norm(attention.norm, x[0].numpy()))
    key, value = np.split(dense(attention.key_value, source.values[0].numpy()), 2, 1)
    expected = dense(attention.output, two_heads(query, key, value, 1, rotate=np.array))
    np.testing.assert_allclose(y[0], expected, atol=1e-5)
    np.testing.assert_allclose(np.sum(weights[..., :4], -1), np.ones([1, 2, 5]), atol=1e-6)


def test_positions_are_sines_and_then_cosines():
    expected = [math.sin(3), math.sin(0.03), math.cos(3), math.cos(0.03)]
    np.testing.assert_allclose(layers.add_positions(tf.zeros([1, 2, 4]), 2)[0, 1], expected, 1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.SelfAttention(6, 2), "multiple of twice its num_heads"),
        (lambda: layers.CrossAttention(6, 6, 4), "multiple of num_heads"),
        (lambda: layers.Subsampling(8, 2, 4, 6), "factor must be 2, 4, 8"),
        (lambda: layers.attention_span(Chunks.Params(training_sizes=()), Seed([0, 1])), "one size"),
    ],
)
def test_sizes_that_cannot_work_are_explained(make, message):
    with pytest.raises(UserError, match=message):
        make()
