"""The built-in encoders and heads, against peers and hand computations."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, testing
from asrkit.core import Padded, Seed, named_weights
from asrkit.layers import BiLstm, Chunks, Conformer, LayerNorm, dropout
from asrkit.ops._plain_layers import rotate
from asrkit.tasks.asr import AsrTask, CtcHead, TransducerHead
from support.random_models import rows_of, with_random_weights


@pytest.fixture(autouse=True)
def _seeded():
    tf.random.set_seed(0)


def small(**changes):
    return Conformer.Params(dim=16, num_blocks=2, num_heads=2, kernel_size=5).Set(**changes)


def test_the_lstm_encoder_is_keras_in_each_direction():
    encoder = with_random_weights(BiLstm.Params(dim=5, num_blocks=1).Instantiate(11))
    block, x = encoder.blocks[0], testing.random_padded([7], 5)
    keras = tf.keras.layers.Bidirectional(tf.keras.layers.LSTM(5, return_sequences=True))
    keras.build(x.values.shape)
    kernels, biases = np.split(block.from_input.kernel, 2, 1), np.split(block.from_input.bias, 2)
    lean = np.repeat([0, 1, 0, 0], 5)
    keras.set_weights(
        [w for n in (0, 1) for w in (kernels[n], block.recurrent[n], biases[n] + lean)]
    )
    np.testing.assert_allclose(block(x), block.output(keras(x.values)), atol=1e-5)


def test_training_draws_each_chunk_size_and_looks_exactly_that_far_ahead():
    chunks = Chunks.Params(size=5, training_sizes=(1, 2, 4))
    encoder, x = small(chunks=chunks, dropout=0).Instantiate(8), testing.random_padded([32], 8)

    def frames_seen_by_the_first(seed):
        with tf.GradientTape() as tape:
            tape.watch(x.values)
            first = encoder(x, seed).values[0, 0, 0]
        return np.flatnonzero(np.abs(tape.gradient(first, x.values)[0]).sum(1)).max() + 1

    assert frames_seen_by_the_first(None) == 20
    assert {frames_seen_by_the_first(Seed([1, step])) for step in range(12)} == {4, 8, 16}


def test_attention_sees_no_further_than_its_reach():
    encoder = small(num_blocks=1, kernel_size=1, attention_reach=2).Instantiate(8)
    x = testing.random_padded([48], 8)
    nudged = x.values.numpy()
    nudged[0, 24] += 1  # Only the subsampled frame 6 sees it.
    change = encoder(Padded(tf.constant(nudged), x.lengths)).values - encoder(x).values
    assert np.flatnonzero(np.abs(change[0]).max(1) > 1e-6).tolist() == [4, 5, 6, 7, 8]


def test_the_conformer_checks_its_input():
    encoder, x = small().Instantiate(8), testing.random_padded([9, 4], 8)
    with pytest.raises(ValueError, match=r"\[batch, time, 8\], but has shape \[2, 9, 7\]"):
        encoder(Padded(x.values[..., :7], x.lengths))
    with pytest.raises(tf.errors.InvalidArgumentError, match="padded length"):
        encoder(Padded(x.values, tf.constant([10, 4])))
    unknown = tf.function(
        encoder.__call__,
        input_signature=[Padded(tf.TensorSpec(None), tf.TensorSpec(None, tf.int32))],
        autograph=False,
    )
    result = unknown(Padded(tf.expand_dims(x.values, 3), x.lengths))
    np.testing.assert_allclose(result.zeroed(), encoder(x).zeroed(), atol=1e-5)


def test_weight_names_are_attribute_paths_and_cover_every_variable():
    encoder = small().Instantiate(8)
    weights = named_weights(encoder)
    assert weights["blocks.1.attention.output.kernel"] is encoder.blocks[1].attention.output.kernel
    assert len(weights) == len(encoder.variables)


def test_rotary_scores_depend_on_distance_alone():
    query, key = (tf.tile(tf.random.normal([1, 8]), [20, 1]) for _ in range(2))
    scores = tf.matmul(rotate(query), rotate(key), transpose_b=True).numpy()
    np.testing.assert_allclose(scores[5:, 5:], scores[:-5, :-5], atol=1e-4)
    assert np.ptp(scores[0]) > 0.1


def test_layer_norm_is_keras():
    x = tf.random.normal([2, 3, 7], 5, 3)
    expected = tf.keras.layers.LayerNormalization(epsilon=1e-5)(x)
    np.testing.assert_allclose(LayerNorm(7)(x), expected, atol=1e-5)


def test_dropout_is_unbiased_and_decided_by_its_seed():
    x, seed = tf.ones([200, 201]), Seed(tf.constant([1, 2]))
    first, again, other = (dropout(x, 0.1, seed.fold(name)).numpy() for name in "aab")
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(first, again)
    assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.01, abs=0.003)
    assert dropout(x, 0.1, None) is x


def test_ctc_search_merges_repeats_and_drops_blanks():
    head = CtcHead.Params().Instantiate(3, 3)
    head.output.kernel.assign(10 * tf.eye(3))
    frames = tf.one_hot([[1, 1, 0, 1, 2, 2], [0, 2, 1, 1, 1, 1], [1] * 6], 3)
    assert rows_of(head.decode(Padded(frames, tf.constant([6, 2, 0])))) == [[1, 1, 2], [2], []]


def test_batched_transducer_search_is_greedy_on_the_lattice_that_training_sees(monkeypatch):
    head = with_random_weights(
        TransducerHead.Params(dim=8, max_tokens_per_frame=2).Instantiate(4, 5)
    )
    head.output.bias.assign(tf.zeros([5]))
    head.from_frames.kernel.assign(5 * head.from_frames.kernel)
    encoded = testing.random_padded([14, 6, 0, 1], 4)
    found = rows_of(head.decode(testing.pad_with_nan(encoded)))

    monkeypatch.setattr(
        "asrkit.ops.transducer_loss", lambda logits, _: logits.values, raising=False
    )
    for row, tokens in enumerate(found):
        labels = Padded(tf.constant([tokens], tf.int32), tf.constant([len(tokens)]))
        alone = Padded(encoded.values[row : row + 1], encoded.lengths[row : row + 1])
        best, expected = head.loss(alone, labels, None)[0].numpy().argmax(-1), []
        for t in range(encoded.lengths[row]):
            for _ in range(2):
                if best[t, len(expected)] == 0:
                    break
                expected.append(best[t, len(expected)])
        assert tokens == expected
    assert 3 < len(found[0]) < 28


@pytest.mark.parametrize("decode_with", ["ctc", "transducer"])
def test_losses_and_transcripts_ignore_the_batch_and_the_padding(decode_with):
    heads = {"ctc": CtcHead.Params(weight=0.3), "transducer": TransducerHead.Params(dim=8)}
    p = AsrTask.Params(encoder=small(num_blocks=1), heads=heads, decode_with=decode_with)
    task = with_random_weights(p.Instantiate(8, 5))
    features = testing.random_padded([40, 21, 9], 8)
    labels = Padded(tf.constant([[1, 2, 2], [4, 99, -1], [7, 7, 7]]), tf.constant([3, 1, 0]))

    def alone(x, row):
        return Padded(x.values[row : row + 1, : x.lengths[row]], x.lengths[row : row + 1])

    dirty = testing.pad_with_nan(features, 5)
    together = task.loss(dirty, labels, None)
    apart = [task.loss(alone(features, row), alone(labels, row), None) for row in range(3)]
    for name, metric in together.items():
        np.testing.assert_allclose(
            metric, np.concatenate([each[name] for each in apart], 1), rtol=1e-5
        )
    weighted = 0.3 * together["loss_ctc"].total + together["loss_transducer"].total
    np.testing.assert_allclose(together["loss"].total, weighted, rtol=1e-6)
    transcripts = rows_of(task.decode(dirty))
    assert transcripts == [rows_of(task.decode(alone(features, row)))[0] for row in range(3)]
    assert transcripts[0]
    assert rows_of(task.decode(Padded(tf.zeros([2, 0, 8]), tf.constant([0, 0])))) == [[], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("encoder.dim:20", "multiple of twice its num_heads"),
        ("heads.ctc.weight:0", "at least one head"),
        ("decode_with:ctx", "Choose from: ctc"),
    ],
)
def test_params_that_cannot_work_together_are_explained(text, message):
    with pytest.raises(UserError, match=message):
        AsrTask.Params().FromText(text).Instantiate(8, 5)
