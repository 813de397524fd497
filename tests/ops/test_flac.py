"""The FLAC shortcut alone, since the decoder would hide its failures behind libsndfile."""

import subprocess

import av
import numpy as np
import pytest
import soundfile

from support.corpora import ROOT
from support.recordings import sweep

RANDOM = np.random.default_rng(0)
SIGNALS = {
    "sweep": np.int16(32767 * sweep(9)),  # Enough frames for a number of two bytes.
    "one sample": np.int16([-5]),
    "constant": np.full(5000, -32768, np.int16),
    "noise": RANDOM.integers(-32768, 32768, 5000, np.int16),
    "wasted bits": np.int16(100 * sweep(0.3)) * 256,
    "clicks": np.int16(32767 * (RANDOM.random(9000) < 0.001) + RANDOM.integers(-1, 1, 9000)),
    **{f"power {n}": np.int16(3e4 * np.linspace(-1, 1, 150) ** n) for n in range(1, 5)},
}


@pytest.fixture(scope="module")
def shortcut(tmp_path_factory):
    flags = ["-std=c++17", "-Og", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    source, program = ROOT / "tests/ops/sanitized_flac.cc", tmp_path_factory.mktemp("flac") / "x"
    subprocess.run(["c++", *flags, f"-I{ROOT}/asrkit/ops", source, "-o", program], check=True)

    def read(files):
        subprocess.run([program, *files], check=True, timeout=120)
        outputs = (file.with_name(f"{file.name}.raw") for file in files)
        return [np.fromfile(each, np.float32) if each.exists() else None for each in outputs]

    return read


def by_ffmpeg(file, samples, **options):
    with av.open(file, "w") as container:
        stream = container.add_stream("flac", 11025, options, layout="mono", format="s16")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = 11025
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize("name", SIGNALS)
def test_it_reads_what_two_encoders_wrote_exactly(shortcut, tmp_path, name):
    files, samples = [tmp_path / f"{n}.flac" for n in range(6)], SIGNALS[name]
    for file, level, rate in zip(files, (0, 0.6, 1), (16000, 17000, 12340), strict=False):
        soundfile.write(file, samples, rate, compression_level=level)
    by_ffmpeg(files[3], samples, frame_size="192", lpc_type="fixed")
    by_ffmpeg(files[4], samples, frame_size="100")
    by_ffmpeg(files[5], samples, min_prediction_order="32", max_prediction_order="32")
    for found in shortcut(files):
        np.testing.assert_array_equal(found, samples / 32768)


def test_it_reads_librispeech_as_libsndfile_does(shortcut, real_data, tmp_path):
    files = sorted(real_data("LibriSpeech").rglob("*.flac"))[::10]
    for file in files:
        (tmp_path / file.name).symlink_to(file)
    for file, found in zip(files, shortcut([tmp_path / x.name for x in files]), strict=True):
        np.testing.assert_array_equal(found, soundfile.read(file, dtype="float32")[0])


def test_it_declines_other_kinds_and_never_misreads_a_damaged_file(shortcut, tmp_path):
    samples, files = SIGNALS["sweep"][:5000], [tmp_path / f"{n}.flac" for n in range(600)]
    soundfile.write(files[0], np.stack([samples] * 2, 1), 16000)
    soundfile.write(files[1], samples, 16000, "PCM_24")
    soundfile.write(files[2], samples, 16000)
    intact, random = files[2].read_bytes(), np.random.default_rng(0)
    for number, file in enumerate(files[2:]):
        data, at = bytearray(intact), random.integers(len(intact) if number % 2 else 130)
        data[at] ^= 1 << random.integers(8)
        file.write_bytes(data if number % 5 else intact[:at])

    found = shortcut(files)
    assert found[:2] == [None, None]
    read = [each for each in found if each is not None]  # Some bits are in comments and the like.
    assert 0 < len(read) < len(files) / 3
    assert all(np.array_equal(each, samples / 32768) for each in read)
