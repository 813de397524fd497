"""Audio as it comes: the index's lengths and samples, against what was written."""

import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

from asrkit.corpus import _audio
from asrkit.corpus._index import Kind
from asrkit.corpus._indexing import index_files
from support.corpora import BIN, open_corpus
from support.formats import write_json
from support.recordings import encode, sweep


def read(path):
    index = index_files([path])
    assert index.known_problems() == {}
    return _audio.read(_audio.Clip.of(index, 0)), index.sample_rates[0]


def problem(path):
    return index_files([path]).problems[0]


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "channels", "error"),
    [
        ("WAV", "PCM_U8", 8000, 1, 1e-2),
        ("WAV", "ULAW", 8000, 2, 2e-2),
        ("WAV", "FLOAT", 11025, 1, 1e-6),
        ("WAV", "DOUBLE", 192000, 1, 1e-6),
        ("WAVEX", "PCM_24", 48000, 6, 1e-6),
        ("RF64", "PCM_32", 44100, 2, 1e-6),
        ("FLAC", "PCM_24", 96000, 8, 1e-6),
        ("NIST", "PCM_16", 16000, 1, 1e-4),
        ("NIST", "ULAW", 8000, 2, 2e-2),
        ("MP3", "MPEG_LAYER_III", 44100, 2, 0.05),
        ("OGG", "VORBIS", 22050, 1, 0.05),
        ("OGG", "OPUS", 48000, 1, 0.1),
    ],
)
def test_formats_are_told_by_content(tmp_path, format, subtype, rate, channels, error):
    written = sweep(1.3, rate)[:, None] * np.linspace(0.5, 1, channels)
    soundfile.write(tmp_path / "x.wav", written, rate, subtype, format=format)
    samples, found_rate = read(tmp_path / "x.wav")
    assert found_rate == rate
    np.testing.assert_allclose(samples, written.mean(axis=1), atol=error)


@pytest.mark.parametrize("length", [0, 0xFFFFFFFF, 0x7FFFF000, None])
@pytest.mark.parametrize("riff_too", [False, True])
def test_a_wav_with_extra_chunks_and_a_placeholder_length(tmp_path, length, riff_too):
    path = tmp_path / "x.wav"
    soundfile.write(path, sweep(5), 16000)
    expected, data = read(path)[0], path.read_bytes()
    size = data[40:44] if length is None else length.to_bytes(4, "little")
    body = data[8:36] + b"odd \3\0\0\0abc\0" + b"data" + size + data[44:]
    body += b"LIST\4\0\0\0INFO" * (length is None)
    riff = size if riff_too and length is not None else len(body).to_bytes(4, "little")
    path.write_bytes(b"RIFF" + riff + body)
    np.testing.assert_array_equal(read(path)[0], expected)


def test_an_empty_wav_is_not_taken_for_one_with_a_placeholder(tmp_path):
    soundfile.write(tmp_path / "x.wav", [], 16000)
    with (tmp_path / "x.wav").open("ab") as file:
        file.write(b"LIST\4\0\0\0INFO")
    assert len(read(tmp_path / "x.wav")[0]) == 0


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "m4a"])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    if suffix == "m4a":
        encode(path, "aac", sweep(9), options={"movflags": "faststart"})
    else:
        soundfile.write(path, sweep(9), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert f"cannot read {path}: it is damaged" in problem(path)


@pytest.mark.parametrize("suffix", ["flac", "ogg"])
def test_damage_in_the_middle_is_found_when_indexing(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"x.{suffix}", sweep(20), 16000)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    assert "damaged" in problem(path)


def test_an_mp3_without_a_stated_length_is_read_to_its_end(tmp_path):
    # Loud first: the size of the first frame then suggests a file that is far too short.
    written = np.concatenate([np.random.default_rng(0).normal(0, 0.2, 8000), np.zeros(152000)])
    soundfile.write(path := tmp_path / "x.mp3", written, 16000)
    with av.open(path) as container:
        frames = b"".join(bytes(packet) for packet in container.demux())
    path.write_bytes(b"ID3\4\0\0\0\0\0\5" + bytes(50) + frames + b"TAG" + bytes(125))
    assert 160000 <= len(read(path)[0]) < 163000


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_files_that_were_joined_are_read_whole(tmp_path, suffix):
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.{suffix}", sweep(9), 16000)
    path = tmp_path / "joined"
    path.write_bytes(b"".join(each.read_bytes() for each in tmp_path.iterdir()))
    assert len(read(path)[0]) / 16000 == pytest.approx(18, abs=0.3)


def test_the_mp3_decoder_does_not_flood_the_log(tmp_path):
    soundfile.write(path := tmp_path / "x.mp3", sweep(9), 16000)
    data = path.read_bytes()
    path.write_bytes(data[:3000] + b"junk" * 9 + data[3000:])
    script = f"import soundfile; soundfile.read({str(path)!r})"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
    manifest = write_json(tmp_path / "m.json", [{"wav": path, "txt": "x"}])
    log = subprocess.run([BIN / "asrkit", "inspect", manifest], capture_output=True).stderr
    assert log == b"Indexing m: decoding 1 files\n"


@pytest.mark.parametrize(
    ("name", "codec", "video"),
    [("x.m4a", "aac", False), ("x.webm", "libopus", False), ("x.mp4", "aac", True)],
)
def test_containers_come_through_pyav(tmp_path, name, codec, video):
    encode(tmp_path / name, codec, sweep(2, 48000), 48000, video=video)
    samples, rate = read(tmp_path / name)
    assert (rate, index_files([tmp_path / name]).kinds[0]) == (48000, Kind.CONTAINER)
    assert 96000 <= len(samples) < 98000
    assert np.corrcoef(samples[:96000], sweep(2, 48000))[0, 1] > 0.98


def test_without_pyav_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    encode(tmp_path / "x.m4a", "aac", sweep(1))
    manifest = write_json(tmp_path / "m.json", [{"wav": "x.m4a", "txt": "x"}])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        assert "pip install av" in open_corpus(manifest).problems[0]
    assert open_corpus(manifest).known_problems() == {}


def test_a_playlist_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "real.wav", sweep(1), 16000)
    (tmp_path / "x.mp3").write_text("ffconcat version 1.0\nfile real.wav\n")
    assert "not a supported format" in problem(tmp_path / "x.mp3")


@pytest.mark.parametrize(
    ("name", "codec", "error"),
    [
        ("x.wav", None, 0),
        ("x.flac", None, 0),
        ("x.mp3", None, 1e-5),
        ("x.ogg", None, 1e-5),
        ("x.opus", "libopus", 1e-2),
        ("x.m4a", "aac", 2e-2),
        ("x.webm", "libopus", None),
    ],
)
def test_a_segment_is_that_part_of_the_whole(tmp_path, name, codec, error):
    if codec:
        encode(tmp_path / name, codec, sweep(12, 48000), 48000)
    else:
        soundfile.write(tmp_path / name, sweep(12, 48000), 48000)
    starts = [0.0, 0.25, 3.3331, 11.0]
    rows = ({"wav": name, "txt": "x", "start": start, "end": start + 1} for start in starts)
    corpus, whole = open_corpus(write_json(tmp_path / "m.json", rows)), read(tmp_path / name)[0]

    for row, start in enumerate(round(48000 * each) for each in starts):
        segment = _audio.read(_audio.Clip.of(corpus, row))
        assert len(segment) == 48000
        if error is not None:
            np.testing.assert_allclose(segment, whole[start : start + 48000], atol=error)
        else:  # WebM counts in milliseconds.
            shifted = (whole[max(start + by, 0) :][:47000] for by in range(-48, 49))
            assert min(np.abs(segment[:47000] - each).max() for each in shifted) < 1e-2


def test_a_segment_is_read_by_seeking(tmp_path):
    class Counting:
        def __init__(self, file):
            self.file, self.seek, self.total = file, file.seek, 0

        def read(self, size):
            self.total += size
            return self.file.read(size)

    soundfile.write(path := tmp_path / "x.flac", sweep(900), 16000)
    with path.open("rb") as file:
        _audio._decoder().read(counting := Counting(file), (-1, 800 * 16000, 16000, -1))
    assert counting.total < path.stat().st_size / 8


def test_the_flac_test_files_have_their_lengths(real_data):
    files = sorted(real_data("flac").glob("*.flac"))
    lengths = [109_266, 218_666, 339_973, 168_210, 336_410, 227_247]
    assert [len(read(file)[0]) for file in files] == lengths
    assert all(0.01 < np.abs(read(file)[0]).max() <= 1 for file in files)
