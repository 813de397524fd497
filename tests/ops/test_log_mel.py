import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded


def ours(samples, **settings):
    return ops.log_mel(Padded(samples[None], [len(samples)]), **settings).values[0].numpy()


def kaldi(samples, rate=16000, bins=80, length_ms=25, step_ms=10, low=20, high=0, preemphasis=0.97):
    options = knf.FbankOptions()
    frames, mel = options.frame_opts, options.mel_opts
    frames.dither, frames.samp_freq, frames.preemph_coeff = 0, rate, preemphasis
    frames.frame_length_ms, frames.frame_shift_ms = length_ms, step_ms
    mel.num_bins, mel.low_freq, mel.high_freq = bins, low, high
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(rate, (samples * 32768).tolist())
    fbank.input_finished()
    return np.array([fbank.get_frame(i) for i in range(fbank.num_frames_ready)]).reshape(-1, bins)


def chirp_and_noise(count):
    time = np.arange(count) / 16000
    noise = np.random.default_rng(0).normal(0.01, 0.05, count)
    return (0.2 * np.sin(2 * np.pi * (100 + 2000 * time) * time) + noise).astype(np.float32)


@pytest.mark.parametrize("count", [0, 1, 399, 400, 559, 560, 2800, 2960, 16000])
def test_matches_kaldi_at_any_length(count):
    samples = chirp_and_noise(count)
    np.testing.assert_allclose(ours(samples), kaldi(samples), atol=1e-3)
    assert ours(samples).shape == kaldi(samples).shape


@pytest.mark.parametrize(
    ("settings", "theirs"),
    [
        (
            {"sample_rate": 8000, "num_bins": 23, "frame_length": 200, "frame_step": 80},
            {"rate": 8000, "bins": 23},
        ),
        ({"low_hertz": 125, "high_hertz": 7600}, {"low": 125, "high": 7600}),
        ({"frame_length": 512, "frame_step": 128}, {"length_ms": 32, "step_ms": 8}),
        ({"preemphasis": 0.0, "num_bins": 40}, {"preemphasis": 0.0, "bins": 40}),
    ],
)
def test_matches_kaldi_at_other_settings(settings, theirs):
    samples = chirp_and_noise(8000)
    np.testing.assert_allclose(ours(samples, **settings), kaldi(samples, **theirs), atol=1e-3)


def test_matches_kaldi_on_digital_silence():
    samples = np.zeros(1000, np.float32)
    np.testing.assert_allclose(ours(samples), kaldi(samples), atol=1e-3)


@pytest.mark.parametrize(("corpus", "pattern"), [("LibriSpeech", "*.flac"), ("an4", "*.wav")])
def test_matches_kaldi_on_real_speech(real_data, corpus, pattern):
    files = sorted(real_data(corpus).rglob(pattern))
    for file in files[:: len(files) // 20]:
        samples, _ = soundfile.read(file, dtype="float32")
        expected = kaldi(samples)
        error = np.abs(ours(samples) - expected)
        # Over 80 dB below a frame's peak, the peer's own float32 rounding exceeds 1e-3.
        above_rounding = expected > expected.max(1, keepdims=True) - np.log(1e8)
        assert error[above_rounding].max() < 1e-3
        assert error.max() < 2e-2
        assert (error > 1e-3).mean() < 2e-4


def test_normalises_and_ignores_the_padding():
    samples, lengths = chirp_and_noise(4000), [4000, 1234, 399]
    batch = np.where(np.arange(4000) < np.array(lengths)[:, None], samples, np.nan)
    mean, stddev = np.linspace(5, 15, 80), np.linspace(1, 3, 80)

    features = ops.log_mel(Padded(batch, lengths), mean=mean, stddev=stddev)

    assert features.lengths.numpy().tolist() == [23, 6, 0]
    for row, frames in enumerate([23, 6, 0]):
        expected = (ours(samples[: lengths[row]]) - mean) / stddev
        np.testing.assert_allclose(features.values[row, :frames], expected, atol=1e-5)
        assert not features.values[row, frames:].numpy().any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"high_hertz": 9000}, "between 0 and 8000 Hz"),
        ({"frame_length": 1}, "frame_length"),
        ({"energy_floor": 0}, "energy_floor"),
    ],
)
def test_impossible_settings_raise(settings, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ours(chirp_and_noise(800), **settings)
