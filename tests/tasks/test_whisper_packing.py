"""Whisper's training windows, against the utterances that went into them."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.core import Batch, Example, Feed, HostShare, Step
from asrkit.inputs import LanguageColumn
from asrkit.runner.train._packed_feed import PackedFeed, WindowRoom, examples_of, padded
from asrkit.tasks.asr import WhisperPacking
from asrkit.tasks.asr._whisper.packing import FIRST_TARGET
from support import whisper_models

FRAMES, QUIET = 200, -1.5


def packer(language="fr", **keys):
    loaded = whisper_models.shared()
    p = WhisperPacking.Params(noise_share=0, timestamp_share=0).Set(**keys)
    return p.Instantiate(loaded.head, FRAMES, loaded.model.extractor, language)


def utterance(number, speech, silence=0, tokens=2, **columns):
    """Its tokens and the level of its speech both tell its number."""
    features = np.full([speech + 2 * silence, 80], QUIET, np.float32)
    features[silence : silence + speech] = 1 + number / 100
    return Example(features, [100 + number] * tokens, columns)


def numbers_in(window):
    """Returns the utterances in a window, in order: by its features, and by its labels."""
    levels = window.features[window.features[:, 0] > 0, 0]
    heard = np.rint(100 * (levels - 1)).astype(int).tolist()
    written = [id - 100 for id in whisper_models.shared().head.tokens.text_ids(window.labels)]
    return list(dict.fromkeys(heard)), list(dict.fromkeys(written))


@pytest.mark.parametrize("seed", range(4))
def test_every_utterance_is_whole_in_one_window_under_its_own_text(seed):
    random = np.random.RandomState(seed)
    sizes = zip(
        random.randint(6, 120, 20),
        random.randint(1, 40, 20),
        random.randint(1, 21, 20),
        strict=True,
    )
    given = [utterance(number, *each) for number, each in enumerate(sizes)]
    windows = packer(timestamp_share=0.5).pack(given, random)
    assert len(windows) < len(given)
    assert sorted(x for each in windows for x in numbers_in(each)[0]) == list(range(20))
    for window in windows:
        heard, written = numbers_in(window)
        assert heard == written
        assert len(window.features) <= FRAMES
        assert len(window.labels) <= 24
        for number in heard:
            assert window.labels.count(100 + number) == len(given[number].labels)
            level = np.float32(1 + number / 100)
            assert np.sum(window.features == level) == np.sum(given[number].features == level)


def test_timestamps_mark_the_speech_and_long_silence_is_trimmed():
    tokens = whisper_models.shared().head.tokens
    given = [utterance(1, 20, 80), utterance(2, 30, 10)]
    (window,) = packer(timestamp_share=1).pack(given, np.random.RandomState(0))
    assert tokens.p.no_timestamps not in window.labels
    edges = np.flatnonzero(np.diff(window.features[:, 0] > 0)) + 1
    stamps = [tokens.seconds(id) for id in window.labels if id in tokens.timestamps]
    np.testing.assert_allclose(stamps, edges / 100, atol=0.06)


def test_languages_share_no_window_and_are_learned():
    tokens, column = whisper_models.shared().head.tokens, LanguageColumn.Params(known=("fa", "jw"))
    names = ["Persian", "jv", "fa-IR"]
    given = [utterance(n, 20, language=column.Instantiate().parse(x)) for n, x in enumerate(names)]
    windows = packer(None, language_column="language").pack(given, np.random.RandomState(0))
    found = {each.labels[1]: sorted(numbers_in(each)[0]) for each in windows}
    assert found == {tokens.languages["fa"]: [0, 2], tokens.languages["jw"]: [1]}
    assert [each.columns[FIRST_TARGET] for each in windows] == [1, 1]
    with pytest.raises(ValueError, match="not a language that the model knows"):
        column.Instantiate().parse("de")
    with pytest.raises(UserError, match=r"needs input\.language"):
        packer(None)


def test_noise_has_no_text():
    tokens, given = whisper_models.shared().head.tokens, [utterance(n, 150) for n in range(12)]
    noises = packer(noise_share=1).pack(given, np.random.RandomState(0))[12:]
    assert len(noises) == 12
    assert {each.labels[-1] for each in noises} == {tokens.p.no_speech, tokens.p.no_timestamps}
    for each in noises:
        assert not tokens.text_ids(each.labels)
        assert np.isfinite(each.features).all()
        assert 0 < len(each.features) <= FRAMES


class OneStep(Feed):
    def __init__(self, *groups):
        self.unusable = {}
        self._batches = [
            Batch(padded([x.features for x in each]), padded([np.int32(x.labels) for x in each]))
            for each in groups
        ]

    def steps(self, numbers, on_lost):
        return (Step(self._batches, [], 1.0, 1.0) for _ in numbers)

    def costliest_batch(self):
        return self._batches[0]


def step_of(feed, share=HostShare(), most=2, **keys):  # noqa: B008
    return next(
        PackedFeed(feed, packer(**keys), share, WindowRoom(1, most, most), 1).steps([7], None)
    )


def test_the_windows_do_not_depend_on_micro_batches_or_shapes():
    given = [utterance(n, 60 + 9 * n) for n in range(9)]
    whole = step_of(OneStep(given), timestamp_share=0.5)
    static = step_of(OneStep(given[4:], given[:4]), HostShare(static=True), 3, timestamp_share=0.5)
    assert {(*x.features.values.shape, x.labels.values.shape[1]) for x in static.batches} == {
        (3, FRAMES, 80, 24)
    }
    ours, theirs = (
        [x for batch, count in zip(*step[:2], strict=True) for x in examples_of(batch)[:count]]
        for step in (whole, static)
    )
    np.testing.assert_equal(ours, theirs)


def test_a_window_of_one_utterance_has_the_plain_loss():
    task, feed = (
        whisper_models.shared().model.task,
        OneStep([utterance(1, 90), utterance(2, 50, tokens=5)]),
    )
    (batch,), plain = step_of(feed, joins=False).batches, feed.costliest_batch()
    task.heads["attention"].language = "fr"
    try:
        expected = task.loss(plain.features, plain.labels, None)["loss"].total
    finally:
        task.heads["attention"].language = None
    found = task.loss(batch.features, batch.labels_with_columns(), None)["loss"]
    np.testing.assert_allclose(found.total, expected, rtol=1e-4)
    np.testing.assert_array_equal(found.weight, tf.cast(plain.labels.lengths + 1, tf.float32))
