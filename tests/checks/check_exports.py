"""Exports of trained models, each in a new environment with only its runtime."""

import subprocess
import sys

import jiwer
import pytest

from support.corpora import ROOT, finish, open_corpus, score_file, start
from support.trained import train

RUNTIMES = {"saved_model": "tensorflow", "tflite": "ai-edge-litert", "onnx": "onnxruntime"}


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environments")
    for format, package in RUNTIMES.items():
        subprocess.run([sys.executable, "-m", "venv", folder / format], check=True)
        subprocess.run([folder / format / "bin/pip", "install", "--quiet", package], check=True)
    return folder


@pytest.fixture
def exported(environments, tmp_path):
    def heard(logdir, format, files, *flags):
        out = tmp_path / "-".join([format, *flags])
        flags = [f"--model={logdir}", f"--format={format}", f"--out={out}", *flags]
        print(finish(start("asrkit", "export", *flags))[0], end="")
        python, script = environments / format / "bin/python", ROOT / f"examples/run_{format}.py"
        return subprocess.check_output([python, script, out, *files], text=True).splitlines()

    return heard


@pytest.fixture(scope="module", params=["Conformer", "ConformerTransducer", "ConformerStreaming"])
def logdir(request, real_data, tmp_path_factory):
    model = f"an4.{request.param}"
    return train(model, tmp_path_factory.mktemp("runs") / model, f"--data_dir={real_data('an4')}")


@pytest.mark.parametrize("format", RUNTIMES)
def test_an4(real_data, exported, logdir, format):
    corpus = open_corpus(real_data("an4/etc/an4_test.fileids"))
    greedy = start("asrkit", "transcribe", f"--model={logdir}", "--beam_size=1", *corpus.paths)
    expected, texts = finish(greedy)[0].splitlines(), list(corpus.texts)

    assert exported(logdir, format, corpus.paths) == expected
    rounded = exported(logdir, format, corpus.paths, "--int8")
    wers = [jiwer.wer(texts, each) for each in (expected, rounded)]
    print(f"WER {wers[0]:.2%}, and {wers[1]:.2%} in int8")
    assert abs(wers[1] - wers[0]) <= 0.005


def test_fsdd_and_its_tflite_file_reach_99_percent(real_data, exported, tmp_path):
    logdir = train(
        "fsdd.Classifier", tmp_path / "fsdd.Classifier", f"--data_dir={real_data('fsdd')}"
    )
    (file,) = (logdir / "decoder_test").glob("score-*.txt")
    assert score_file(file)["accuracy"] >= 0.99

    files = sorted(real_data("fsdd/recordings").glob("*_[0-4].wav"))
    for flags in ([], ["--int8"]):
        heard = exported(logdir, "tflite", files, *flags)
        right = sum(label == each.name[0] for label, each in zip(heard, files, strict=True))
        print(f"{right} of {len(files)}")
        assert right >= 0.99 * len(files) == 297
