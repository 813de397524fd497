"""`layers.scan` under XLA, against the gradients that TensorFlow derives for `tf.scan`."""

import re

import numpy as np
import tensorflow as tf

from asrkit import testing
from asrkit.core import Padded
from asrkit.tasks.asr import LstmHead


def loop_lengths(traced, *arguments):
    """Returns the number of iterations that XLA finds for each loop, or None."""
    text = traced.experimental_get_compiler_ir(*arguments)(stage="optimized_hlo")
    loops = [line for line in text.splitlines() if " while(" in line]
    return [
        (x := re.search(r'known_trip_count":{"n":"(\d+)', line)) and int(x[1]) for line in loops
    ]


def test_the_lstm_head_has_counted_loops_and_the_same_gradients():
    head = LstmHead.Params(dim=6, attention_dim=4, location_frames=3).Instantiate(5, 9)
    frames, lengths = testing.random_padded([7, 4], 5)
    labels = Padded(tf.constant([[3, 2, 2, 8], [4, 0, 0, 0]]), tf.constant([4, 1]))

    def gradients(frames):
        with tf.GradientTape() as tape:
            tape.watch(frames)
            loss = head.loss(Padded(frames, lengths), labels, None)
        found = tape.gradient(loss, [frames, *head.trainable_variables])
        return [loss, *map(tf.convert_to_tensor, found)]

    signature = [tf.TensorSpec([None, None, 5])]
    traced = tf.function(gradients, signature, autograph=False, jit_compile=True)
    for found, expected in zip(traced(frames), gradients(frames), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    lengths_found = loop_lengths(traced, frames)
    assert lengths_found.count(5) == 2
    assert None not in lengths_found


def test_that_check_sees_the_loop_of_tf_scan():
    traced = tf.function(lambda x: tf.scan(tf.multiply, x), autograph=False, jit_compile=True)
    assert loop_lengths(traced, tf.ones([5, 3])) == [None]
