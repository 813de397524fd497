"""Whole runs of the recipes. Too long for `make test`: `make check-recipes` runs them."""

import resource
import time

import formats
import jiwer
import pytest
from corpora import finish, metrics, score_file, start


def train(model, logdir, *flags):
    process = start("trainer", f"--model={model}", f"--logdir={logdir}", *flags)
    began = time.monotonic()
    print(finish(process, timeout=7200)[0], f"{time.monotonic() - began:.0f} s")


def test_librispeech_takes_twenty_steps_in_under_8_gb(real_data, tmp_path):
    overrides = "--model_params_override=train.max_steps:20;input.batch_seconds:60"
    data = f"--data_dir={real_data('LibriSpeech')}"
    train("librispeech.Conformer", tmp_path, "--mode=sync", data, overrides)

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    losses = [line["loss"] for line in metrics(tmp_path)]
    print(f"{peak / 1e9:.1f} GB, losses {losses}")
    assert peak < 8e9
    assert losses[-1] < losses[0]
    assert (tmp_path / "train/ckpt-00000020.index").exists()
    assert "wer" in score_file(tmp_path / "decoder_dev/score-00000020.txt")


@pytest.mark.parametrize(
    ("corpus", "utterances", "most"), [("demo", 200, 0.05), ("an4", 130, 0.09)]
)
def test_wer_from_scratch(real_data, tmp_path, corpus, utterances, most):
    flags = [] if corpus == "demo" else [f"--data_dir={real_data(corpus)}"]
    train(f"{corpus}.Conformer", tmp_path, *flags)

    (file,) = (tmp_path / "decoder_test").glob("score-*.txt")
    assert score_file(file)["total_samples"] == utterances
    assert score_file(file)["wer"] <= most


def test_custom_learns_an4_from_a_nemo_manifest(real_data, tmp_path):
    train_set, test_set = (formats.an4(real_data("an4"), split) for split in ("train", "test"))
    rows = ({"audio_filepath": e.path, "duration": e.seconds, "text": e.text} for e in train_set)
    manifest = formats.write_json(tmp_path / "an4.json", rows)
    train("custom.Conformer", tmp_path / "run", f"--data_dir={manifest}")

    files = [each.path for each in test_set]
    heard, _ = finish(start("asrkit", "transcribe", "--model", tmp_path / "run", *files))
    wer = jiwer.wer([each.text for each in test_set], heard.splitlines())
    print(f"Test: WER {wer:.2%}")
    assert wer <= 0.2
