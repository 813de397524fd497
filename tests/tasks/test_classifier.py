"""Keyword spotting from a folder for each label, or from a manifest."""

import csv
import json

import numpy as np
import pytest
import soundfile
import soxr
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import asrkit
from asrkit.cli import _trainer
from asrkit.core import Padded
from asrkit.corpus import DataOptions, Fsdd, _synthetic
from asrkit.inputs import Labels, SpeechInput, Waveform
from asrkit.inputs._cropping import Bounds
from asrkit.tasks.classify import ClassifierTask
from support.corpora import feed_of, fitted, never_lost, open_corpus, score_file

LABELS = {"one": 1, "number two": 2, "six": 6}
SMALL = (
    "task.encoder.num_blocks:0;task.encoder.subsampling_channels:16;train.max_steps:300;"
    "train.cosine_steps:300;train.warmup_steps:20;input.batch_seconds:8;input.crop_seconds:0.6"
)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    top = tmp_path_factory.mktemp("keywords")
    voices = csv.DictReader((_synthetic.FOLDER / "voices.tsv").open(), delimiter="\t")
    for number, voice in enumerate(voices):
        words, rate = _synthetic.read_words(voice), (16000, 22050)[number % 2]
        for label, digit in LABELS.items():
            (folder := top / voice["split"] / label).mkdir(parents=True, exist_ok=True)
            samples = soxr.resample(words[digit], 16000, rate)
            soundfile.write(folder / f"{voice['name']}-{digit}.wav", samples, rate)
    soundfile.write(top / "train/one/broken.wav", [0, np.nan] * 4000, 16000, "FLOAT")
    return top


@pytest.fixture(scope="module")
def logdir(corpus, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("run")
    flags = [f"--data_dir={corpus}", f"--logdir={logdir}", f"--model_params_override={SMALL}"]
    assert _trainer.main(["--model=custom.Classifier", *flags]) == 0
    return logdir


def test_it_learns_from_folders_and_lists_the_clip_that_is_not_finite(logdir):
    score = score_file(logdir / "decoder_test/score-00000300.txt")
    assert score["accuracy"] >= 0.9
    assert score["total_samples"] == sum(v for k, v in score.items() if k.startswith("confusion/"))
    assert score["recall/number two"] == score["confusion/number two/number two"] / 10
    assert "NaN" in (logdir / "train/skipped.txt").read_text()


def test_a_clip_gets_its_label_and_its_probability(logdir, corpus, cli):
    clip = next((corpus / "train/number two").iterdir())
    line = json.loads(cli("transcribe", f"--model={logdir}", "--format=jsonl", clip).out)
    assert line["text"] == line["words"][0]["word"] == "number two"
    assert 0.5 < line["words"][0]["confidence"] <= 1
    assert asrkit.load(logdir).transcribe(np.zeros(0)) == ""


@pytest.fixture(scope="module")
def predicted_labels(logdir):
    lines = (logdir / "decoder_test/hyps-00000300.txt").read_text().splitlines()
    return [line.partition(" ")[2] for line in lines]


@pytest.mark.parametrize("format", ["saved_model", "tflite", "onnx"])
def test_its_int8_export_gives_the_same_labels(
    logdir, corpus, predicted_labels, cli, tmp_path, format
):
    out, clips = tmp_path / "out", corpus / "test"
    flags = [
        f"--model={logdir}",
        f"--format={format}",
        f"--out={out}",
        "--int8",
        f"--check={clips}",
    ]
    summary = cli("export", *flags).out
    assert "off by 0.00%" not in summary
    assert "0.00% of the words" in summary
    assert cli("transcribe", f"--model={out}", clips).out.splitlines() == predicted_labels


def test_a_manifest_with_a_label_column_and_a_single_label(trainer, corpus, tmp_path):
    rows = [{"audio_filepath": str(x), "command": x.parent.name} for x in corpus.glob("dev/*/*")]
    manifest = tmp_path / "clips.json"
    flags = ["--model=custom.Classifier", f"--data_dir={manifest}", "--mode=inspect_model"]
    manifest.write_text("\n".join(map(json.dumps, rows)))
    assert "[96, 3]" in trainer(*flags).out
    manifest.write_text("\n".join(json.dumps(row | {"command": "yes"}) for row in rows))
    assert "two labels or more" in trainer(*flags, status=2).err


def test_the_figures_and_the_matrix(caplog):
    task = ClassifierTask.Params().FromText("encoder.num_blocks:0").Instantiate(8, 4)
    with caplog.at_level("INFO", "asrkit"):
        figures = task.score([*"aaaabb"], ["a", "a", "b", "", "b", "a"])
    expected = {"accuracy": 3 / 6, "precision/a": 2 / 3, "recall/a": 2 / 4, "f1/a": 4 / 7}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert (figures["confusion/a/b"], figures["confusion/a/(none)"]) == (1, 1)
    assert caplog.messages[0].splitlines()[2].split() == [
        "a",
        "1",
        "2",
        "1",
        "66.7%",
        "50.0%",
        "57.1%",
    ]


@settings(max_examples=50)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.integers(0, 8), st.floats(0, 0.99))
def test_cropping_and_padding(lengths, least, share):
    values = np.where(np.arange(12) < np.c_[lengths], np.arange(1, 13), np.nan).astype(np.float32)
    bounds = Bounds(least, least + 2)
    found = bounds.apply(Padded(tf.constant(values), tf.constant(lengths)), share)
    np.testing.assert_array_equal(found.lengths, bounds.lengths(np.array(lengths)))
    for row, length, size in zip(found.values.numpy(), lengths, found.lengths.numpy(), strict=True):
        sound, before = np.arange(1, length + 1), int(abs(length - size) * np.float32(share))
        expected = sound[before:][:size] if length > size else np.pad(sound, (before, 0))
        np.testing.assert_array_equal(row, np.pad(expected, (0, len(row) - len(expected))))


def test_training_crops_anywhere_and_evaluation_in_the_middle(tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
        soundfile.write(tmp_path / label / "ramp.wav", np.arange(16000) / 16000, 16000, "FLOAT")
    p = SpeechInput.Params(frontend=Waveform.Params(), spec_augment=None, crop_seconds=0.5)
    input = fitted(p.Set(tokenizer=Labels.Params()), corpus := open_corpus(tmp_path))
    ((_, middle),) = input.evaluation_batches(corpus, never_lost)
    steps = feed_of(input, corpus).steps(range(30), never_lost)
    starts = np.ravel([step.batches[0].features.values[:, 0] for step in steps])
    assert (middle.features.values.shape[1], middle.features.values[0, 0, 0]) == (8000, 0.25)
    assert 0 <= starts.min() < 0.05 < 0.45 < starts.max() <= 0.5


def test_fsdds_official_split(real_data):
    data = DataOptions(str(real_data("fsdd").parent))
    train, test = (Fsdd.Params(split=x).Instantiate().build_index(data) for x in ("train", "test"))
    assert (len(train), len(test)) == (2700, 300)
    assert {id.split("_")[2] for id in test.ids} == set("01234")
    assert [id[0] for id in test.ids] == list(test.texts)
