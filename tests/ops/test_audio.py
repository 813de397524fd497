import numpy as np
import pytest
import soundfile
import soxr
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.9, 0.9, shape)


def test_reads_what_soundfile_reads_and_pads_with_zeros(tmp_path):
    files = {
        "a.flac": (noise(40000), 16000, "PCM_16"),
        "b é.wav": (noise(100), 8000, "PCM_16"),
        "c.wav": (noise(20000, 3), 44100, "FLOAT"),
        "d.flac": (noise(5, 2), 48000, "PCM_24"),
        "e.wav": (noise(0), 16000, "PCM_16"),
    }
    for name, content in files.items():
        soundfile.write(tmp_path / name, *content)

    audio, rates = ops.read_audio([str(tmp_path / name) for name in files])

    assert audio.values.shape == (5, 40000)
    for row, name in enumerate(files):
        expected, rate = soundfile.read(tmp_path / name, always_2d=True)
        assert (audio.lengths[row], rates[row]) == (len(expected), rate)
        padded = np.pad(expected.mean(1), (0, 40000 - len(expected)))
        np.testing.assert_allclose(audio.values[row], padded, atol=1e-6)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("missing", "No such file"), ("text", "damaged"), ("cut", "damaged"), ("nan", "NaN")],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, fault, reason):
    path = tmp_path / "bad.flac"
    if fault == "text":
        path.write_text("not audio")
    elif fault == "cut":
        soundfile.write(path, noise(50000), 16000)
        path.write_bytes(path.read_bytes()[:40000])
    elif fault == "nan":
        soundfile.write(path, [0, np.nan], 16000, "FLOAT", format="WAV")
    with pytest.raises(tf.errors.DataLossError, match=rf"bad\.flac: .*{reason}"):
        ops.read_audio([str(path)])


def resample(samples, rate, new_rate):
    return ops.resample(Padded(samples[None], [len(samples)]), [rate], new_rate).values[0].numpy()


@pytest.mark.parametrize("rate", [8000, 14400, 17600, 22050, 44100, 48000])
def test_resampling_matches_soxr_in_the_pass_band(rate):
    time = np.arange(rate) / rate
    top = 0.8 * min(rate, 16000) / 2
    samples = np.hanning(rate) * sum(np.sin(2 * np.pi * f * time) for f in (50, top / 2, top)) / 3
    expected = soxr.resample(samples, rate, 16000, "VHQ")
    np.testing.assert_allclose(resample(samples, rate, 16000), expected, atol=3e-4)


def test_resampling_removes_what_would_alias():
    tone = np.hanning(44100) * np.sin(2 * np.pi * 8300 * np.arange(44100) / 44100)
    assert np.abs(resample(tone, 44100, 16000)).max() < 2e-4


def test_resampling_ignores_the_padding_and_leaves_the_right_rate_alone():
    samples, lengths = noise(500).astype(np.float32), [500, 301, 0]
    batch = np.where(np.arange(500) < np.array(lengths)[:, None], samples, np.nan)

    audio = ops.resample(Padded(batch, lengths), [16000, 8000, 44100], 16000)

    assert audio.lengths.numpy().tolist() == [500, 602, 0]
    np.testing.assert_array_equal(audio.values[0], np.pad(samples, (0, 102)))
    np.testing.assert_array_equal(audio.values[1], resample(samples[:301], 8000, 16000))
    assert not audio.values[2].numpy().any()


def test_an_absurd_rate_raises():
    with pytest.raises(tf.errors.InvalidArgumentError, match="768000 Hz, but is 0"):
        resample(noise(10), 0, 16000)
