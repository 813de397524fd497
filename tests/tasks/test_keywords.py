"""Keyword spotting: its labels, its windows, its hits and their scores."""

import json

import numpy as np
import pytest
import soundfile
import tensorflow as tf

import asrkit
from asrkit._scoring.detection import detection_figures
from asrkit._searching.spotting import KeywordSpotter, Sliding
from asrkit.core import Example, Padded, Seed
from asrkit.core._padded import one_row, stacked
from asrkit.inference import Word
from asrkit.inputs import KeywordLabels
from asrkit.tasks.classify import KeywordTask, KeywordWindows
from support.random_models import with_random_weights

RATE = 8000
TOKENS = ["<blank>", "<unk>", "high", "low"]


def labels(texts, **keys):
    p = KeywordLabels.Params(**keys)
    return p.Instantiate(KeywordLabels.fit_assets(p, texts))


def test_only_a_clip_that_is_one_keyword_gets_its_token():
    tokenizer = labels(["yes", "Hey Robot", "Other", "_background_noise_", "_unknown_"])
    assert tokenizer.vocabulary[2:] == ["Hey Robot", "yes"]
    texts = ["hey robot!", "Yes.", "other", "yesterday", "", "oh yes"]
    assert list(map(tokenizer.encode, texts)) == [[2], [3], [], [], [], [1]]
    assert labels(["yes", "no"], keywords=("no",)).encode("yes") == []
    with pytest.raises(asrkit.UserError, match="Did you mean yes"):
        labels(["yes", "no"], keywords=("yess",))
    with pytest.raises(asrkit.UserError, match="Name them"):
        labels([f"sentence {n}" for n in range(200)])


@pytest.mark.parametrize("seconds", [0.84, 1.0, 1.36])
def test_one_pass_gives_each_window_the_scores_that_it_gets_alone(seconds):
    p = KeywordTask.Params(window_seconds=seconds, dim=8, channels=2)
    task = with_random_weights(p.Set(**{"frontend.sample_rate": RATE}).Instantiate(1, 4))
    samples = np.random.default_rng(0).normal(0, 0.1, [14_000, 1]).astype(np.float32)
    size = round(seconds * RATE)
    windows = [samples[at : at + size] for at in range(0, len(samples) - size + 1, RATE // 25)]
    whole = task.window_logits(one_row(tf.constant(samples)))
    alone = task.window_logits(tf.nest.map_structure(tf.constant, stacked(windows)))
    assert whole.lengths.numpy().tolist() == [len(windows)]
    np.testing.assert_allclose(whole.values[0], alone.values[:, 0], atol=1e-4)


def test_a_keywords_window_holds_all_of_it_at_many_places_and_levels():
    word = np.pad(np.ones([2400, 1], np.float32), [(3000, 9000), (0, 0)])
    packer = KeywordWindows.Params(noise_share=0, neighbour_share=0).Instantiate(RATE, RATE)
    clips = [Example(word, [2], {}), Example(-word, [], {})] * 30
    long = Example(np.ones([5 * RATE, 1], np.float32), [], {})
    rows = packer.pack([*clips, long], np.random.RandomState(0))
    windows = [
        x for row in rows for x in zip(row.labels, row.features.reshape(3, -1), strict=False)
    ]
    own = [samples for label, samples in windows if label == 2]
    assert {each.features.shape for each in rows} == {(3 * RATE, 1)}
    assert sorted(len(each.labels) for each in rows)[:2] == [0, 3]
    assert {label for label, _ in windows} == {0, 1, 2}
    assert [np.count_nonzero(each > 0) for each in own] == [2400] * 30
    starts, pause = [each.argmax() for each in own], RATE // 5
    assert pause <= min(starts) < max(starts) - 1500
    assert max(starts) + 2400 + pause <= RATE
    assert max(map(np.max, own)) > 10 * min(map(np.max, own))


def test_the_loss_has_each_labelled_window_and_every_window_of_a_row_with_no_label():
    p = KeywordTask.Params(window_seconds=1, dim=8, channels=2, dropout=0, label_smoothing=0)
    p.Set(spec_augment=None, running_weight=0.6, **{"frontend.sample_rate": RATE})
    task = with_random_weights(p.Instantiate(1, 4))
    rows = np.random.default_rng(0).normal(0, 0.1, [2, 3 * RATE, 1]).astype(np.float32)

    def chances(samples):
        return tf.nn.softmax(task.window_logits(one_row(tf.constant(samples))).values[0]).numpy()

    own = [chances(x)[0, label] for x, label in zip(np.split(rows[0], 3), [3, 0, 2], strict=True)]
    others = chances(rows[1])[:, :2].sum(1)
    labels = Padded(tf.constant([[3, 0, 2], [2, 2, 2]]), tf.constant([3, 0]))
    features = Padded(tf.constant(rows), tf.constant([3 * RATE] * 2))
    loss = task.loss(features, labels, Seed(tf.constant([1, 2])))["loss"].total
    assert len(others) == 51
    np.testing.assert_allclose(loss, [-np.log(own).mean(), -0.2 * np.log(others).sum()], rtol=1e-3)


def ideal_scores(samples):
    """Hears a keyword in a window that has all of a burst of 0.4 s: `high` above 0, else `low`."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, RATE)[:: RATE // 25]
    heard = [((sign * windows > 0).sum(1) == 3200) * np.abs(windows).max(1) for sign in (1, -1)]
    return np.log(np.stack([heard[0] * 0, heard[0] * 0, *heard], 1) + 1e-9)


def test_each_keyword_is_one_timed_hit_however_the_audio_arrives():
    spotter = KeywordSpotter(ideal_scores, TOKENS, RATE, Sliding(RATE, RATE // 25, 0.5))
    samples = np.zeros([8 * RATE, 1], np.float32)
    said = [("high", 0, 0.9), ("low", 2, -0.8), ("low", 4, -0.3), ("high", 7.6, 0.7)]
    for _, start, level in said:
        samples[round(start * RATE) :][:3200] = level
    (whole,) = spotter.transcribe(stacked([samples]), True)
    assert whole.text == "high low high"
    for word, (_, start, level) in zip(whole.words, [*said[:2], said[3]], strict=True):
        assert (word.start, word.end) == pytest.approx((start, start + 0.4), abs=0.15)
        assert word.confidence == abs(level)

    stream = spotter.open()
    pieces = np.split(samples, [1, 700, 701, 20_000, 50_001])
    ended = [x for each in pieces for x in type(stream).add_to_each([stream], [each])[0]]
    assert [x for each in [*ended, stream.finish()] for x in each.words] == list(whole.words)
    assert len(spotter.at_threshold(0.2).transcribe(stacked([samples]), True)[0].words) == 4
    assert spotter.transcribe(stacked([samples[:0]]), True)[0].text == ""


def test_misses_against_false_accepts():
    expected = [["a"], ["a", "b"], [], ["b"]]
    heard = [[("a", 0.9), ("a", 0.7)], [("b", 0.6)], [("b", 0.95)], [("b", 0.99), ("a", 0.3)]]
    hits = [[Word(word, 0, 1, confidence) for word, confidence in each] for each in heard]
    found = detection_figures(expected, hits, 1.0, 0.65)
    assert (found["misses"], found["false_accepts_an_hour"]) == (0.5, 2)
    assert [found[f"misses_at/{rate}"] for rate in (0.5, 1, 2, 5)] == [0.75, 0.5, 0.25, 0.25]
    assert found["threshold_at/1"] == 0.7001


def test_a_run_reports_its_curve_and_its_exports_give_its_hits(cli, trainer, tmp_path):
    def tone(hertz, seconds=0.4):
        return 0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * RATE)) / RATE)

    for label, hertz, seconds in (("high", 2000, 0.4), ("low", 400, 0.4), ("other", 1000, 4)):
        (folder := tmp_path / "corpus" / label).mkdir(parents=True)
        for number in range(8):
            soundfile.write(folder / f"{number}.wav", tone(hertz + 5 * number, seconds), RATE)
    small = "task.dim:16;task.channels:4;task.num_blocks:1;input.bucket_batch_limit:(12,)"
    short = "train.max_steps:80;train.cosine_steps:80;train.warmup_steps:5;train.learning_rate:0.01"
    easy = "task.windows.near_misses:0.2;train.average_decay:0.5;task.threshold:0.5"
    flags = f"--data_dir={tmp_path}/corpus", f"--model_params_override={small};{short};{easy}"
    log = trainer("--model=custom.Keywords", f"--logdir={tmp_path}/run", *flags).err
    assert "not held out by speaker" in log
    assert "false accepts an hour" in log
    assert "misses_at/2" in asrkit.Run(tmp_path / "run").scores()[80]

    pause, file = np.zeros(2 * RATE), tmp_path / "long.wav"
    soundfile.write(file, np.concatenate([tone(400), pause, tone(1000), pause, tone(2000)]), RATE)

    def hits(model, *flags):
        out = cli("transcribe", f"--model={model}", "--format=jsonl", *flags, file).out
        return [tuple(each.values()) for each in json.loads(out.splitlines()[-1])["words"]]

    expected = hits(tmp_path / "run")
    assert [(each[0], round(each[2] / 5)) for each in expected] == [("low", 0), ("high", 1)]
    for format in ("tflite", "onnx"):
        out = tmp_path / f"model.{format}"
        cli("export", f"--model={tmp_path}/run", f"--format={format}", f"--out={out}")
        assert hits(out, "--stream") == [pytest.approx(each, abs=1e-3) for each in expected]
        assert hits(out, "--threshold=1") == []
