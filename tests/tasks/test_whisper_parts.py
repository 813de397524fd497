"""Whisper's parts as ordinary Params, and the kernels of its decoder's step."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, testing
from asrkit.core import Padded, Seed, named_weights
from asrkit.inputs import WhisperLogMel
from asrkit.layers import WhisperEncoder
from asrkit.ops import _decoder_steps
from asrkit.ops._library import plain_forms
from asrkit.tasks.asr import WhisperHead, WhisperTask, WhisperTokens

SIZES = {"dim": 8, "num_blocks": 1, "num_heads": 2, "feed_forward_dim": 6, "dropout": 0.1}
ENCODER = WhisperEncoder.Params(window_frames=48, **SIZES)
HEAD = WhisperHead.Params(max_tokens=10, **SIZES)
TOKENS = WhisperTokens.Params(
    start=6, languages={"en": 7, "fr": 8}, tasks={"transcribe": 9}, no_timestamps=10
)


def test_the_front_end_keeps_its_contract():
    testing.check_frontend(WhisperLogMel.Params(window_frames=20))


def test_the_encoder_takes_no_more_than_a_window():
    encoder = ENCODER.Instantiate(5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 48 frames"):
        encoder(testing.random_padded([49], 5))


def test_a_head_with_no_special_tokens_keeps_its_contract():
    testing.check_head(HEAD.Copy().Set(tied_output=False))


def task_with_languages():
    return WhisperTask.Params(encoder=ENCODER, heads={"attention": HEAD.Copy().Set(tokens=TOKENS)})


def test_the_task_keeps_its_contract_and_lists_what_is_too_long():
    testing.check_task(task_with_languages(), vocab_size=11)
    task, labels = (
        task_with_languages().Instantiate(5, 11),
        tf.ragged.constant([[2] * 6, [2] * 7, []]),
    )
    assert task.can_learn(np.array([48, 48, 49]), labels).tolist() == [True, False, False]


def test_the_loss_and_its_gradients_are_the_same_under_xla():
    task = task_with_languages().Instantiate(5, 11)
    weights = [each for each in named_weights(task).values() if each.trainable]

    def train(features, labels):
        with tf.GradientTape() as tape:
            loss = task.loss(features, labels, Seed(tf.constant([1, 2])))["loss"].total
        return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, weights))]

    labels = Padded(tf.constant([[2, 3, 4], [5, 0, 0]]), tf.constant([3, 1]))
    batch = testing.random_padded([30, 11], 5), labels
    lowered = tf.function(train, jit_compile=True, autograph=False)(*batch)
    for ours, expected in zip(lowered, train(*batch), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=1e-3)


def test_an_override_that_the_searches_would_skip_is_refused():
    class Shouting(WhisperHead):
        def run_decoder(self, *arguments):
            return super().run_decoder(*arguments)

    p = WhisperTask.Params(encoder=ENCODER, heads={"attention": Shouting.Params(**SIZES)})
    with pytest.raises(UserError, match="Shouting overrides run_decoder"):
        p.Instantiate(5, 6).make_transcriber(None, None, 30)


def assert_kernel_is_plain_form(function, *arguments):
    with plain_forms():
        expected = function(*arguments)
    np.testing.assert_allclose(function(*arguments), expected, atol=2e-5, rtol=1e-4)


def normal(*shape):
    return tf.random.stateless_normal(shape, [len(shape), sum(shape)])


@pytest.mark.parametrize(
    ("heads", "frames", "width"), [(1, 1, 1), (3, 37, 21), (8, 90, 32), (20, 50, 9)]
)
def test_source_attention_is_its_plain_form(heads, frames, width):
    rows = tf.constant([2, 0, 0, 1, 1, 1, 1, 1, 0])
    arguments = (
        3 * normal(9, 4 * heads),
        normal(width, 8 * heads) / width**0.5,
        normal(3, frames, width),
    )
    assert_kernel_is_plain_form(_decoder_steps.source_attention, *arguments, rows, heads)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not among the sources"):
        _decoder_steps.source_attention(*arguments, rows + 1, heads)


def test_cached_attention_and_row_products_are_their_plain_forms():
    slots, counts = tf.constant([[4, 0, 5, 1], [4, 0, 5, 6], [7, 0, 0, 0]]), tf.constant([3, 4, 1])
    arguments = normal(3, 36), normal(5, 24)
    assert_kernel_is_plain_form(_decoder_steps.cached_attention, *arguments, slots, counts, 3)
    assert_kernel_is_plain_form(_decoder_steps.row_products, normal(3, 7), normal(50, 7))
    with pytest.raises(tf.errors.InvalidArgumentError, match="neither in the cache"):
        _decoder_steps.cached_attention(*arguments, slots + 1, counts, 3)
