"""Whole runs of the recipes. Too long for `make test`: `make check-recipes` runs them."""

import resource

import jiwer
import pytest

from support import formats
from support.corpora import finish, metrics, score_file, start
from support.trained import train


def final_wer(logdir, utterances):
    (file,) = (logdir / "decoder_test").glob("score-*.txt")
    assert score_file(file)["total_samples"] == utterances
    return score_file(file)["wer"]


def test_librispeech_takes_twenty_steps_in_under_8_gb(real_data, tmp_path):
    overrides = "--model_params_override=train.max_steps:20;input.batch_seconds:60"
    data = f"--data_dir={real_data('LibriSpeech')}"
    logdir = train(
        "librispeech.Conformer", tmp_path / "librispeech", "--mode=sync", data, overrides
    )

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    losses = [line["loss"] for line in metrics(logdir)]
    print(f"{peak / 1e9:.1f} GB, losses {losses}")
    assert peak < 8e9
    assert losses[-1] < losses[0]
    assert (logdir / "train/ckpt-00000020.index").exists()
    assert "wer" in score_file(logdir / "decoder_dev/score-00000020.txt")


@pytest.mark.parametrize(
    ("model", "most"),
    [
        ("demo.Conformer", 0.05),
        ("demo.ConformerStreaming", 0.05),
        ("demo.ConformerTdt", 0.05),
        ("demo.Las", 0.05),
        ("an4.ConformerTransducer", 0.074),
        ("an4.ConformerAttention", 0.074),
        ("an4.ConformerStreaming", 0.08),
    ],
)
def test_wer_from_scratch(real_data, tmp_path, model, most):
    is_demo = model.startswith("demo")
    logdir = train(model, tmp_path / model, *[] if is_demo else [f"--data_dir={real_data('an4')}"])

    assert final_wer(logdir, 200 if is_demo else 130) <= most


def test_wav2vec2_is_fine_tuned_to_four_percent(real_data, tmp_path):
    logdir = train("an4.Wav2Vec2", tmp_path / "an4.Wav2Vec2", f"--data_dir={real_data('an4')}")
    assert final_wer(logdir, 130) <= 0.04


def test_an4_is_within_five_percent_over_three_seeds(real_data, tmp_path):
    wers = []
    for seed, name in enumerate(["an4.Conformer", "an4.seed2", "an4.seed3"], 1):
        flags = [f"--data_dir={real_data('an4')}", f"--model_params_override=train.seed:{seed}"]
        wers.append(final_wer(train("an4.Conformer", tmp_path / name, *flags), 130))
    assert sum(wers) / 3 <= 0.05


def test_custom_learns_an4_from_a_nemo_manifest(real_data, tmp_path):
    train_set, test_set = (formats.an4(real_data("an4"), split) for split in ("train", "test"))
    rows = ({"audio_filepath": e.path, "duration": e.seconds, "text": e.text} for e in train_set)
    manifest = formats.write_json(tmp_path / "an4.json", rows)
    logdir = train("custom.Conformer", tmp_path / "custom", f"--data_dir={manifest}")

    files = [each.path for each in test_set]
    heard, _ = finish(start("asrkit", "transcribe", "--model", logdir, *files))
    wer = jiwer.wer([each.text for each in test_set], heard.splitlines())
    print(f"Test: WER {wer:.2%}")
    assert wer <= 0.2
