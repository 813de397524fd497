"""The real wav2vec2 models, in full. `make check-pretrained` runs them."""

import json
import os
import subprocess

import jiwer
import numpy as np
import pytest
import soundfile

from support import hub_models
from support.corpora import ROOT, open_corpus
from support.hub_models import AUDIO, BASE, LAYOUTS
from support.long_runs import joined, transcribed
from support.trained import train

LARGE = "facebook/wav2vec2-conformer-rope-large-960h-ft"


def by_transformers(model, clips, folder):
    """Returns transformers' logits for each clip, from the environment that has PyTorch."""
    np.savez(folder / "clips.npz", *clips)
    script, out = ROOT / "tests/support/transformers_runner.py", folder / "logits.npz"
    subprocess.run(
        [os.environ["TORCH_PYTHON"], script, model, folder / "clips.npz", out], check=True
    )
    return list(np.load(out).values())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_stored_logits_are_those_of_transformers(tmp_path, layout):
    stored = json.loads((ROOT / "tests/golden/wav2vec2_logits.json").read_text())[layout]
    (theirs,) = by_transformers(hub_models.write(tmp_path / "m", layout), [AUDIO], tmp_path)
    np.testing.assert_allclose(stored, theirs, atol=2e-5)


def test_the_large_conformer_agrees_with_transformers_on_five_files(real_data, tmp_path):
    files = sorted(real_data("LibriSpeech").rglob("*.flac"), key=os.path.getsize)[:25:5]
    clips = [soundfile.read(file, dtype="float32")[0] for file in files]
    theirs = by_transformers(LARGE, clips, tmp_path)
    for ours, expected in zip(hub_models.logits(LARGE, clips), theirs, strict=True):
        print(f"{len(ours)} frames: off by {np.abs(ours - expected).max():.1e}")
        np.testing.assert_allclose(ours, expected, atol=1e-2)
        np.testing.assert_array_equal(ours.argmax(1), expected.argmax(1))


@pytest.mark.parametrize("batch_seconds", [1, 1000])
def test_the_base_model_gives_the_reference_transcripts(real_data, batch_seconds):
    reference = real_data("../reference/wav2vec2-base-960h")
    lines = [line for file in reference.glob("*.txt") for line in file.read_text().splitlines()]
    expected = dict(line.partition(" ")[::2] for line in lines)
    audio = [*real_data("an4").rglob("*.wav"), *real_data("LibriSpeech").rglob("*.flac")]
    files = [file for file in audio if file.stem in expected]
    hypotheses, peak = transcribed(BASE, f"--batch_seconds={batch_seconds}", *files)
    differ = jiwer.wer([expected[file.stem] for file in files], hypotheses)
    print(f"{len(files)} files, {differ:.3%} of the words differ, {peak / 1e9:.1f} GB")
    assert len(files) == 168
    assert differ <= 0.001


def test_36_minutes_in_one_file_are_transcribed_as_well_as_their_clips(real_data, tmp_path):
    corpus = open_corpus(real_data("LibriSpeech"))
    (whole,), peak = transcribed(BASE, joined(corpus.paths, tmp_path / "long.flac"))
    clips, _ = transcribed(BASE, real_data("LibriSpeech"))
    together, apart = jiwer.wer(" ".join(corpus.texts), whole), jiwer.wer(list(corpus.texts), clips)
    print(f"WER {together:.2%} in {peak / 1e9:.2f} GB, and {apart:.2%} for the clips")
    assert peak < 3e9
    assert abs(together - apart) <= 0.005


def test_ten_times_that_length_takes_no_more_memory(real_data, tmp_path):
    model, corpus = (
        train("demo.Conformer", tmp_path / "demo.Conformer"),
        open_corpus(real_data("LibriSpeech")),
    )
    short, long = (
        transcribed(model, joined(list(corpus.paths) * n, tmp_path / "x.wav"))[1] for n in (1, 10)
    )
    print(f"{short / 1e6:.0f} MB, and {long / 1e6:.0f} MB")
    assert long < 1.03 * short
