"""The pruned transducer, the attention heads, and the aids to training."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, ops, testing
from asrkit.core import Padded, Seed, named_weights
from asrkit.layers import Conformer
from asrkit.tasks.asr import (
    AsrTask,
    Consistency,
    LstmHead,
    TransducerHead,
    TransformerHead,
    _pruning,
)
from asrkit.tasks.asr._attention import started, teacher_forced
from support.random_models import rows_of, with_random_weights

SEED = Seed(tf.constant([1, 2]))
ENCODED = testing.random_padded([9, 5, 7, 1, 0], 4)
LABELS = Padded(
    tf.constant([[1, 2, 2, 4, 3, 1], [4, 9, 9, 9, 9, 9], [3, 3, 1, 2, 9, 9], [1] * 6, [9] * 6]),
    tf.constant([6, 1, 4, 0, 0]),
)
ATTENTION = [TransformerHead.Params(dim=8, num_blocks=2, num_heads=2), LstmHead.Params(dim=6)]


@pytest.fixture(autouse=True)
def _seeded():
    tf.random.set_seed(0)


def loss_and_gradients(head, xla=False, seed=None):
    def run(encoded, labels):
        with tf.GradientTape() as tape:
            losses = head.loss(encoded, labels, seed)
        return losses, tape.gradient(losses, named_weights(head))

    losses, gradients = tf.function(run, autograph=False, jit_compile=xla)(
        testing.pad_with_nan(ENCODED), LABELS
    )
    return losses, {k: tf.convert_to_tensor(v) for k, v in gradients.items() if v is not None}


def assert_same(first, second):
    for a, b in zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4, equal_nan=False)


@pytest.mark.parametrize("window", [7, 20])
def test_the_pruned_loss_with_a_full_window_is_the_full_loss(window):
    pruned = with_random_weights(TransducerHead.Params(dim=8, window=window).Instantiate(4, 5))
    full = TransducerHead.Params(dim=8).Instantiate(4, 5)
    for name, variable in named_weights(full).items():
        variable.assign(named_weights(pruned)[name])
    assert_same(loss_and_gradients(pruned), loss_and_gradients(full))


def test_a_narrow_window_loses_some_alignments_and_xla_loses_the_same():
    head = with_random_weights(TransducerHead.Params(dim=8, window=2, dropout=0).Instantiate(4, 5))
    narrow = head.loss(ENCODED, LABELS, None).numpy()
    assert_same(loss_and_gradients(head, True, SEED), loss_and_gradients(head, False, SEED))
    head.p = head.p.Copy().Set(window=None)
    full = head.loss(ENCODED, LABELS, None).numpy()
    assert np.isfinite(narrow).all()
    assert (narrow[[0, 2]] > full[[0, 2]] + 0.01).all()


def test_the_simple_loss_is_the_full_loss_of_added_logits(monkeypatch):
    monkeypatch.setattr(_pruning, "_PREDICTOR_SHARE", 0)
    frames, predictions = testing.random_padded([9, 5, 7, 1, 0], 5), tf.random.normal([5, 7, 5])
    added = Padded(frames.values[:, :, None] + predictions[:, None], frames.lengths)
    losses, posteriors = _pruning.simple_loss(frames, predictions, LABELS)
    np.testing.assert_allclose(losses, ops.transducer_loss(added, LABELS), atol=1e-4)
    moves = np.stack([frames.lengths, LABELS.lengths], 1)
    np.testing.assert_allclose(np.sum(posteriors, (1, 2)), moves, atol=1e-4)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_whatever_the_posteriors_a_path_leads_through_the_windows(size):
    head = TransducerHead.Params(dim=2, window=size).Instantiate(2, 2)
    labels = np.tile(np.arange(13, dtype=np.int32), 8)
    needed = head.min_frames(tf.RaggedTensor.from_row_lengths(np.ones(labels.sum()), labels))
    frames = np.int32(needed + np.arange(len(labels)) // 13)
    posteriors = Padded(tf.random.uniform([len(labels), frames.max(), 13, 2]), tf.constant(frames))
    windows = _pruning.windows(posteriors, tf.constant(labels), size).numpy()
    for places, count, last in zip(windows, frames, labels, strict=True):
        assert places[0, 0] == 0
        assert last in places[count - 1]
        assert all(places[t + 1, 0] in places[t] for t in range(count - 1))


def test_the_windows_hold_an_alignment_that_is_certain():
    posteriors, reached = np.zeros([1, 6, 9, 2], np.float32), [0, 2, 2, 3, 5, 6, 8]
    for time in range(6):
        posteriors[0, time, reached[time] : reached[time + 1], 1] = 1
        posteriors[0, time, reached[time + 1], 0] = 1
    (places,) = _pruning.windows(Padded(tf.constant(posteriors), [6]), tf.constant([8]), 3).numpy()
    assert all({reached[t], reached[t + 1]} <= set(places[t]) for t in range(6))


@pytest.mark.parametrize("p", ATTENTION, ids=["transformer", "lstm"])
def test_cached_steps_equal_the_whole_and_padding_is_invisible(p):
    head = with_random_weights(p.Instantiate(4, 5), 0.6)
    losses, gradients = loss_and_gradients(head)
    assert all(np.isfinite(each).all() for each in gradients.values())
    found = rows_of(head.decode(testing.pad_with_nan(ENCODED)))
    assert any(found)
    for row, ids in enumerate(rows_of(LABELS)):
        frames = int(ENCODED.lengths[row])
        alone = Padded(ENCODED.values[row : row + 1, :frames], tf.constant([frames]))
        (memory, state), total = started(head, alone), 0
        for token, following in zip([0, *ids], [*ids, 0], strict=True):
            logits, _, state = head.run_decoder(memory, state, tf.constant([[token]]), None)
            total -= tf.nn.log_softmax(logits)[0, 0, following]
        np.testing.assert_allclose(losses[row], total, atol=1e-4)

        whole = head.run_decoder(*started(head, alone), tf.constant([[0, *found[row]]]), None)
        assert [*found[row], 0][:frames] == whole.logits[0].numpy().argmax(1).tolist()[:frames]


def test_label_smoothing_is_keras():
    p = ATTENTION[0].Copy().Set(dropout=0, label_smoothing=0.2)
    head = with_random_weights(p.Instantiate(4, 5))
    targets = tf.one_hot([*LABELS.values[0].numpy(), 0], 5)
    logits = teacher_forced(head, ENCODED, LABELS, None).logits[0]
    expected = tf.keras.losses.categorical_crossentropy(targets, logits, True, 0.2)
    np.testing.assert_allclose(head.loss(ENCODED, LABELS, SEED)[0], np.sum(expected), rtol=1e-5)


def small_task(settings):
    encoder = Conformer.Params(dim=8, num_blocks=2, num_heads=2, kernel_size=3, dropout=0)
    tf.random.set_seed(0)
    return with_random_weights(AsrTask.Params(encoder=encoder).FromText(settings).Instantiate(6, 5))


FEATURES = testing.pad_with_nan(testing.random_padded([40, 21, 33, 5, 1], 6))


def totals(task, seed):
    return {name: each.total.numpy() for name, each in task.loss(FEATURES, LABELS, seed).items()}


def test_intermediate_ctc_is_the_loss_of_a_shallower_model_and_only_in_training():
    task = small_task("intermediate_blocks:(1,);intermediate_weight:0.25")
    mixed, final = totals(task, SEED)["loss"], totals(task, None)["loss"]
    task.encoder.blocks.pop()
    np.testing.assert_allclose(mixed, 0.75 * final + 0.25 * totals(task, None)["loss"], rtol=1e-5)


def test_consistency_is_the_symmetric_divergence_of_two_masked_copies():
    task = small_task("consistency:Consistency;consistency.freq_mask_max_bins:2")
    copies = task._consistency.masked_copies(FEATURES, SEED.fold("consistency"))
    encoded = task.encoder(copies)
    a, b = np.split(tf.nn.softmax(task.heads["ctc"].output(encoded.values)).numpy(), 2)
    divergence = (np.sum((a - b) * np.log(a / b), 2) * encoded.mask()[:5].numpy()).sum(1) / 2
    halves = [Padded(copies.values[at : at + 5], FEATURES.lengths) for at in (0, 5)]
    ctc = np.mean([task.loss(each, LABELS, None)["loss"].total for each in halves], 0)
    assert divergence[0] > 1e-3
    np.testing.assert_allclose(totals(task, SEED)["loss"], ctc + 0.2 * divergence, rtol=1e-5)


def test_the_copies_masks_stay_within_their_limits():
    p = Consistency.Params(freq_mask_count=1, freq_mask_max_bins=3, time_mask_count=1)
    ones = Padded(tf.ones([200, 150, 8]), tf.fill([200], 100))
    masked = (
        p.Set(time_mask_max_ratio=0.05).Instantiate().masked_copies(ones, SEED).values.numpy() == 0
    )
    assert set(masked.all(2).sum(1)) == set(range(6))
    assert set(masked.all(1).sum(1)) == set(range(4))
    assert not masked.all(2)[:, 100:].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("intermediate_blocks:(2,)", "more blocks"),
        ("consistency:Consistency;heads:{'a': 'LstmHead'}", "need a CtcHead"),
        ("heads:{'a': 'TransformerHead'};heads.a.dim:12", "multiple of twice"),
        ("encoder.chunks:Chunks;encoder.chunks.training_sizes:()", "at least one size"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        small_task(settings)
