"""Exports as sherpa-onnx itself runs them. The models are random, so its features matter most."""

import runpy
import sys

import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
import tensorflow as tf

import asrkit
from asrkit.core import Padded
from asrkit.core._padded import one_row, rows_of
from asrkit.inference.export.sherpa.features import FeatureAdapter, end_mark
from asrkit.inference.export.sherpa.folder import sherpa_recogniser
from asrkit.inference.export.sherpa.layout import symbols_of
from asrkit.inputs import LogMel, ParakeetLogMel
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.ops import edit_distance
from support import whisper_models
from support.corpora import NO_BLOCKS, ROOT
from support.random_bundles import STREAMS, random_bundle
from support.tiny_tasks import Spelled

SPEECH = soundfile.read(ROOT / "examples/digits.flac", dtype="float32")[0]
SPEECH += np.random.default_rng(0).normal(0, 0.0003, len(SPEECH))
TRANSDUCER = (
    "task.heads:{'t': 'TransducerHead'};task.heads.t.dim:8;task.heads.t.max_tokens_per_frame:1"
)
TDT = "task.heads:{'t': 'TdtHead'};task.heads.t.dim:8;task.heads.t.max_tokens_per_frame:5"


def their_features(adapter, is_slaney, audio=SPEECH):
    options = knf.FbankOptions()
    frames, mel = options.frame_opts, options.mel_opts
    frames.dither, frames.snip_edges, frames.remove_dc_offset = 0, False, not is_slaney
    mel.num_bins, mel.high_freq = adapter.num_bins, -400
    mel.low_freq, mel.is_librosa = 0 if is_slaney else 20, is_slaney
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(16000, np.pad(audio, (adapter.lead, 0)))
    bank.input_finished()
    return tf.constant(np.stack([bank.get_frame(n) for n in range(bank.num_frames_ready)]))


@pytest.mark.parametrize(
    ("p", "scale", "most"),
    [
        (LogMel.Params(num_bins=40), "kaldi", 0.05),
        (LogMel.Params(), "kaldi", 0.1),
        (LogMel.Params(num_bins=40, frame_step_ms=12.5), "kaldi", 0.2),
        (LogMel.Params(num_bins=40), "slaney", 0.1),
        (ParakeetLogMel.Params(num_bins=128), "slaney", 0.15),
    ],
)
def test_the_estimated_features_are_near_the_models(p, scale, most):
    extractor = SpeechFeatures(p.Instantiate())
    adapter = FeatureAdapter(extractor, scale)
    (found,) = rows_of(adapter(one_row(their_features(adapter, scale == "slaney"))))
    (expected,) = rows_of(extractor(Padded(tf.constant([SPEECH]), tf.constant([len(SPEECH)]))))
    assert abs(len(found) - len(expected)) <= 1
    count = min(len(found), len(expected))
    error = float(
        np.sqrt(np.mean((found[:count] - expected[:count]) ** 2)) / expected.std(0).mean()
    )
    assert error < most


@pytest.mark.parametrize("samples", [399, 400, 559, 560, 3000])
def test_a_chunk_with_an_end_mark_has_the_frames_of_its_audio(samples):
    extractor = SpeechFeatures(LogMel.Params(num_bins=40).Instantiate())
    adapter = FeatureAdapter(extractor, "kaldi")
    audio = np.concatenate([SPEECH[:samples], end_mark(8000)])
    found = adapter.chunk(their_features(adapter, False, audio)[None, : adapter.framing(32)[0]], 32)
    assert found.lengths[0] == max((samples - 400) // 160 + 1, 0)
    assert np.isfinite(found.values).all()


@pytest.mark.parametrize(
    ("overrides", "loader"),
    [
        (NO_BLOCKS, "OfflineRecognizer.from_zipformer_ctc"),
        (f"{NO_BLOCKS};input.normalization:utterance", "OfflineRecognizer.from_omnilingual"),
        (STREAMS, "OnlineRecognizer.from_zipformer2_ctc"),
        (f"{NO_BLOCKS};{TRANSDUCER}", "OfflineRecognizer.from_transducer"),
        (f"{NO_BLOCKS};{TRANSDUCER};{STREAMS}", "OnlineRecognizer.from_transducer"),
        (f"{NO_BLOCKS};{TDT}", "OfflineRecognizer.from_transducer"),
        (None, "OfflineRecognizer.from_whisper"),
    ],
    ids=[
        "ctc",
        "waveform",
        "streaming ctc",
        "transducer",
        "streaming transducer",
        "tdt",
        "whisper",
    ],
)
def test_it_gives_nearly_the_greedy_text(cli, tmp_path, monkeypatch, capsys, overrides, loader):
    folder, out, file = tmp_path / "model", tmp_path / "out", tmp_path / "clip.wav"
    model = (
        random_bundle(folder, overrides, centred_on=SPEECH)
        if overrides
        else whisper_models.write(folder)
    )
    soundfile.write(file, SPEECH if overrides else SPEECH[:24000], 16000)
    assert loader in cli("export", f"--model={model}", "--format=sherpa", f"--out={out}").out
    monkeypatch.setattr(sys, "argv", ["", str(out), str(file)])
    runpy.run_path(ROOT / "examples/run_sherpa.py")

    # Its transducers leave out the spaces around Chinese.
    found, expected = (
        list(each.replace(" ", ""))
        for each in (
            capsys.readouterr().out.strip(),
            asrkit.load(model, guards=False).transcribe(file),
        )
    )
    count = len(expected) if overrides else len(found)  # It ends Whisper at six tokens a second.
    assert count >= 8
    assert edit_distance(found[:count], expected[:count]) <= 0.2 * count
    if loader.startswith("Online"):
        transcribe = sherpa_recogniser(out, 16000)
        assert not transcribe(SPEECH[:300])  # Less than a frame, and so only padding.
        assert transcribe(SPEECH[:2000])  # Less than a chunk.


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("task.heads:{'a': 'LstmHead'}", "its head is a LstmHead"),
        (f"{TDT};task.heads.t.durations:(1, 2)", "its durations do not count up from 0"),
        ("input.frontend.frame_length_ms:32", "needs frames of 25 ms"),
        ("input.pad_seconds:1", "it crops or pads"),
        ("task:ClassifierTask", "its task is a ClassifierTask"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(cli, tmp_path, overrides, cause):
    model = random_bundle(tmp_path / "model", f"{NO_BLOCKS};{overrides}")
    flags = f"--model={model}", "--format=sherpa", f"--out={tmp_path / 'out'}"
    assert cause in cli("export", *flags, status=2).err
    assert list(tmp_path.iterdir()) == [model]


def test_tokens_have_their_spaces_as_it_reads_them():
    assert symbols_of(Spelled(b" ", b" a", b"b", b""))[2:] == [
        "▁".encode(),
        "▁a".encode(),
        b"b",
        b"<|5|>",
    ]
    with pytest.raises(asrkit.UserError, match="cannot hold"):
        symbols_of(Spelled(b"a b"))
