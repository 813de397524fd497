"""Noise, normalisation, ranges, buckets, mixtures, the cache, and files that go bad in mid-run."""

import collections
import logging

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import RunError, UserError, ops
from asrkit.core import Padded
from asrkit.corpus import Mixture, _audio
from asrkit.corpus._dataset import DataOptions, hold_out
from asrkit.inputs import AudioCache, LogMel, Noise, SpeechInput, TextNormalizer, Words, _random
from asrkit.tasks.asr import AsrTask
from support import formats
from support.corpora import (
    feed_of,
    fitted,
    never_lost,
    noise,
    open_corpus,
    some_utterances,
    write_subset,
)
from support.recordings import encode, sweep


@pytest.fixture
def corpus(tmp_path):
    return open_corpus(write_subset(tmp_path / "train", some_utterances([1, 2, 3])))


@pytest.fixture(scope="module")
def task():
    return AsrTask.Params().FromText("encoder.num_blocks:0").Instantiate(80, 4)


def steps(pipeline, corpus, numbers=range(4), lost=never_lost):
    return list(feed_of(pipeline, corpus).steps(numbers, lost))


def arrays(steps):
    return [each.numpy() for step in steps for each in tf.nest.flatten(step.batches)]


def features_by_row(pipeline, corpus):
    found = {}
    for rows, (features, _, _) in pipeline.evaluation_batches(corpus, never_lost):
        found |= {row: x[:n].numpy() for row, x, n in zip(rows, *features, strict=True)}
    return [found[row] for row in range(len(corpus))]


def test_noise_is_added_at_its_ratio_repeated_and_never_to_the_padding():
    speech = Padded(np.float32([noise(0.1, n) for n in range(3)]), np.int32([1600, 700, 1600]))
    hum = Padded(np.float32([sweep(0.05) * 9] * 3), np.int32([500, 800, 0]))

    seeds = np.int64([5, 2**63 - 1, 7])

    mixed = (
        Noise.Params(folder="unused", snr_db=(0, 20))
        .Instantiate()
        .combine_batch(speech, hum, seeds)
    )

    added = (mixed.values - speech.zeroed()).numpy()
    ratios = np.linalg.norm(added, axis=1) / np.linalg.norm(speech.zeroed(), axis=1)
    gains = 10 ** -_random.uniform(seeds, 4)[3]
    np.testing.assert_allclose(ratios, gains * [1, 1, 0], rtol=1e-4)
    np.testing.assert_allclose(added[0, 500:1000], added[0, :500], atol=1e-6)
    assert not added[1, 700:].any()


def test_noise_is_drawn_from_the_seed_alone_and_only_in_training(corpus, tmp_path, caplog):
    (tmp_path / "noise/deep").mkdir(parents=True)
    soundfile.write(tmp_path / "noise/long.flac", sweep(20, 8000), 8000)
    soundfile.write(tmp_path / "noise/deep/short.wav", sweep(0.3), 16000)
    (tmp_path / "noise/bad.wav").write_text("no audio")
    p = SpeechInput.Params(spec_augment=None, batch_seconds=3)
    plain = fitted(p, corpus)
    noisy = fitted(p.Set(noise=Noise.Params(folder=str(tmp_path / "noise"), snr_db=(0, 6))), corpus)

    with caplog.at_level(logging.WARNING):
        mixed = steps(noisy, corpus, range(60))

    assert "Noise cannot use 1 of its recordings" in caplog.text
    np.testing.assert_equal(arrays(steps(noisy, corpus, range(50, 60))), arrays(mixed[50:]))
    pairs = zip(arrays(mixed)[::4], arrays(steps(plain, corpus, range(60)))[::4], strict=True)
    assert 0.35 < np.mean(np.concatenate([(a != b).any(axis=(1, 2)) for a, b in pairs])) < 0.65
    np.testing.assert_equal(features_by_row(noisy, corpus), features_by_row(plain, corpus))
    clips = p.noise.Instantiate().draw_clips(np.arange(2000), np.full(2000, 1.0))
    assert clips.starts.max() >= 18 * 8000
    assert len(set(clips.paths)) == 2
    assert _random.uniform(np.arange(2000), 4)[3].mean() == pytest.approx(0.5, abs=0.03)
    with pytest.raises(UserError, match=r"input\.noise: there is no file or folder absent"):
        steps(fitted(p.Set(**{"noise.folder": "absent"}), corpus), corpus)


@pytest.mark.parametrize("scope", ["speaker", "utterance"])
def test_normalisation_takes_away_a_speakers_loudness(tmp_path, scope):
    rows = []
    for n, (speaker, gain) in enumerate([("a", 1), ("a", 2), ("b", 0.01), ("b", 0.03), ("", 0.1)]):
        soundfile.write(tmp_path / f"{n}.wav", gain * noise(1 + n / 9, n), 16000, "FLOAT")
        rows.append({"wav": f"{n}.wav", "txt": "x", "speaker": speaker})
    corpus = open_corpus(formats.write_json(tmp_path / "m.json", rows))
    pipeline = fitted(SpeechInput.Params(normalization=scope), corpus)

    features = features_by_row(pipeline, corpus)

    for group in [[0, 1], [2, 3], [4]] if scope == "speaker" else [[0], [1], [2], [3], [4]]:
        frames = np.concatenate([features[row] for row in group])
        np.testing.assert_allclose(frames.mean(axis=0), 0, atol=1e-3)
        assert np.abs(frames.std(axis=0) - 1)[:8].max() < 1e-3
    assert (features[0].mean() < -0.3) == (scope == "speaker")
    samples = soundfile.read(tmp_path / "4.wav")[0]
    alone = pipeline.make_feature_extractor()(
        ops.resample(Padded(samples[None], [len(samples)]), [16000], 16000)
    )
    np.testing.assert_allclose(alone.values[0], features[4], atol=1e-4)


def test_ranges_and_unknown_tokens_say_which_key_left_an_utterance_out(tmp_path, task, caplog):
    utterances = [(1, "a b"), (0.5, "a b"), (1, "a"), (1, "a b a b"), (1, "a z"), (1, "A, b!")]
    folder = write_subset(
        tmp_path / "train", {f"1-1-{n}": each for n, each in enumerate(utterances)}
    )
    corpus = open_corpus(folder)
    p = SpeechInput.Params(min_seconds=0.6, min_characters=2, max_characters=3, drop_unknown=True)
    pipeline = fitted(
        p.Set(tokenizer=Words.Params(min_count=2), text=TextNormalizer.Params()), corpus
    )

    with caplog.at_level(logging.INFO):
        reasons = feed_of(pipeline, corpus, task).unusable

    keys = ["min_seconds", "min_characters", "max_characters", "drop_unknown"]
    assert list(reasons) == [1, 2, 3, 4]
    assert all(f"input.{key}" in reason for key, reason in zip(keys, reasons.values(), strict=True))
    assert f"{1 / 13:.3%} of the training set's tokens are unknown" in caplog.text
    assert pipeline.unusable_rows(corpus, task) == {}
    assert pipeline.reference_texts(corpus)[5] == "a b"


def test_buckets_have_inclusive_bounds_in_frames(corpus, task):
    p = SpeechInput.Params(bucket_upper_bound=(91, 119), bucket_batch_limit=(3, 2), batch_seconds=1)
    pipeline = fitted(p, corpus)
    reasons = feed_of(pipeline, corpus, task).unusable
    assert list(reasons.values()) == [
        f"too long: {frames} frames, and the last bucket holds 119" for frames in (120, 121)
    ]

    epoch = steps(pipeline, corpus.take(corpus.rows_except(reasons)), range(5))

    frames = sorted(step.batches[0].features.lengths.numpy().tolist() for step in epoch)
    assert (frames[0], sorted(map(len, frames[1:]))) == ([89, 90, 91], [1, 2, 2, 2])
    with pytest.raises(UserError, match="must have a number for each"):
        fitted(p.Set(bucket_batch_limit=(3,)), corpus)


def test_corpora_are_mixed_by_weight_whatever_their_size(corpus, tmp_path):
    small = formats.kaldi(formats.some_speech(tmp_path / "audio", ["x"] * 3), tmp_path / "kaldi")
    weights = {str(tmp_path / "train"): 1, str(small): 3}
    mixture = Mixture.Params(weights=weights).Instantiate().build_index(DataOptions("unused"))
    train, dev = hold_out(mixture, 0.1, by_speaker=True)
    assert set(train.subsets) == set(dev.subsets) == set(weights)
    pipeline = fitted(SpeechInput.Params(batch_seconds=2), train)

    labels = [step.batches[0].labels for step in steps(pipeline, train, range(40))]

    assert collections.Counter(each.values.shape[1] == 1 for each in labels) == {
        True: 30,
        False: 10,
    }
    with pytest.raises(UserError, match="positive numbers"):
        Mixture.Params(weights={"a": 0}).Instantiate().build_index(DataOptions("unused"))


@pytest.mark.parametrize("place", ["memory", "disk"])
@pytest.mark.parametrize(("gigabytes", "least", "most"), [(1, 0, 0), (2e-4, 6, 9), (0, 13, 13)])
def test_the_cache_changes_no_batch_and_keeps_to_its_cap(
    corpus, tmp_path, monkeypatch, place, gigabytes, least, most
):
    soundfile.write(tmp_path / "train/1/1/1-1-0009.wav", noise(1), 16000, "FLOAT")
    formats.write_lines(tmp_path / "train/1/1/more.trans.txt", ["1-1-0009 A"])
    corpus = open_corpus(tmp_path / "train")
    p = SpeechInput.Params(frontend=LogMel.Params(num_bins=8), speeds=(0.9, 1.1))
    expected = arrays(steps(fitted(p, corpus), corpus))
    cached = fitted(p.Set(cache=AudioCache.Params(place=place, gigabytes=gigabytes)), corpus)

    np.testing.assert_equal(arrays(steps(cached, corpus)), expected)

    reads, read = [], _audio.read
    monkeypatch.setattr(_audio, "read", lambda clip: reads.append(clip) or read(clip))
    np.testing.assert_equal(arrays(steps(cached, corpus, range(1))), expected[:4])
    assert least <= len(reads) <= most
    assert cached._speech_pipeline.cache._used <= gigabytes * 1e9


def test_segments_at_any_rate_give_the_features_of_samples_in_memory(tmp_path):
    soundfile.write(
        tmp_path / "x.flac", np.stack([sweep(3, 44100), noise(3, rate=44100)], 1), 44100
    )
    encode(tmp_path / "x.m4a", "aac", sweep(1))
    rows = [{"wav": "x.flac", "txt": "a", "start": 1, "end": 2.5}, {"wav": "x.m4a", "txt": "a"}]
    samples = soundfile.read(tmp_path / "x.flac", start=44100, stop=110250)[0].mean(axis=1)
    for count in (1, 2):  # The container makes Python do the reading.
        corpus = open_corpus(formats.write_json(tmp_path / "m.json", rows[:count]))
        pipeline = fitted(SpeechInput.Params(), corpus)
        expected = pipeline.make_feature_extractor()(
            ops.resample(Padded(samples[None], [len(samples)]), [44100], 16000)
        ).values[0]
        np.testing.assert_allclose(features_by_row(pipeline, corpus)[0], expected, atol=1e-4)


@pytest.mark.parametrize("cache", [None, AudioCache.Params()])
@pytest.mark.parametrize(("seconds", "reason"), [(None, "No such file"), (3, "has changed")])
def test_a_file_that_goes_bad_in_mid_run_is_named_and_left_out(corpus, cache, seconds, reason):
    pipeline = fitted(SpeechInput.Params(cache=cache), corpus)
    tf.io.gfile.remove(corpus.paths[5])
    if seconds:
        soundfile.write(corpus.paths[5], noise(seconds), 16000)
    lost = {}

    (step,) = steps(pipeline, corpus, range(1), lost.__setitem__)

    assert list(lost) == [5]
    assert lost[5].startswith(f"cannot read {corpus.paths[5]}: ")
    assert reason in lost[5]
    assert [len(each) for each in tf.nest.flatten(step.batches)] == [11] * 4


def test_a_disk_that_has_gone_ends_the_run(corpus, tmp_path):
    pipeline = fitted(SpeechInput.Params(), corpus)
    (tmp_path / "train").rename(tmp_path / "gone")
    with pytest.raises(RunError, match="108 utterances in a row were lost: cannot read"):
        steps(pipeline, corpus, range(10**9), lambda row, reason: None)


def test_an_input_keeps_the_ngrams_of_its_transcripts_among_its_assets(corpus):
    p = SpeechInput.Params(tokenizer=Words.Params(), token_ngram_order=2)
    vocabulary = fitted(p, corpus).make_vocabulary()
    arpa, names = vocabulary.token_ngrams
    the, cat, ran = (names[id] for id in vocabulary.encode("THE CAT RAN"))
    pairs = [line.split()[1:] for line in arpa.partition("\\2-grams:")[2].splitlines()]
    assert [the, cat] in pairs
    assert [cat, ran] not in pairs
    assert fitted(p.Set(token_ngram_order=0), corpus).make_vocabulary().token_ngrams is None
