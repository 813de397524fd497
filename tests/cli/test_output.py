"""`transcribe` writing as it goes, and carrying a file on, with a model that knows the answers."""

import json
import os
import signal

import numpy as np
import pytest
import soundfile

from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._text.output_formats import FORMATS, Place, Printer
from asrkit._text.transcripts import Transcript, Word
from asrkit.cli import _output, _transcribe
from asrkit.core import Transcriber
from asrkit.inference._loading import LoadedModel
from support.formats import write_lines

RATE = 1000


class Reader(Transcriber):
    """Hears a word in each run of equal samples that are not 0: "é3" where they are 3 / 128."""

    gives_words, window_seconds = True, 10

    def __init__(self):
        self.calls, self.before_call, self.checksum = 0, lambda: None, 0

    def transcribe(self, features, with_words):
        self.calls += 1
        self.before_call()
        levels = np.rint(features * 128).astype(int)
        edges = np.flatnonzero(np.diff(levels, prepend=0, append=0)).tolist()
        spans = [(a, b) for a, b in zip(edges, edges[1:], strict=False) if levels[a]]  # noqa: RUF007
        words = tuple(Word(f"é{levels[a]}", a / RATE, b / RATE, 1.0) for a, b in spans)
        return [Transcript(" ".join(each.word for each in words), words * with_words)]

    def align(self, features, texts):
        return self.transcribe(features, True)


@pytest.fixture
def model(monkeypatch, tmp_path):
    decoder = AudioDecoder(None, reader := Reader())
    decoder.features_of = lambda clips, rate: clips[0]
    loaded = LoadedModel(decoder, lambda: reader.checksum)
    monkeypatch.setattr(_transcribe, "load", lambda flags: loaded)
    monkeypatch.setattr(os, "fsync", lambda file: None)
    monkeypatch.chdir(tmp_path)
    return reader


def speech(levels):
    """Returns a second for each word, whose sound is from 0.2 to 0.8 s."""
    return np.ravel([np.repeat([0, level / 128, 0], [200, 600, 200]) for level in levels])


def files(*sentences):
    for number, levels in enumerate(sentences):
        soundfile.write(f"u{number}.wav", speech(levels), RATE)
    return [f"u{number}.wav" for number in range(len(sentences))]


def call():
    soundfile.write("call.wav", np.stack([speech([1, 0, 0, 4]), speech([0, 2, 0, 0])], 1), RATE)
    return "call.wav"


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_cut_anywhere_is_carried_on_to_the_same_bytes(model, cli, tmp_path, format):
    inputs = [*files([1, 2], [0], [3, 0, 4]), call()]
    command = ["transcribe", "--model=m", f"--format={format}", "--channel=each", *inputs]
    whole, out = cli(*command).out.encode(), tmp_path / "out"
    assert cli(*command, "--out=out").out == ""
    for size in [*range(0, len(whole), len(whole) // 12), len(whole) - 1, len(whole)]:
        assert out.read_bytes() == whole
        os.truncate(out, size)
        model.calls = 0
        cli(*command, "--out=out")
        assert model.calls <= (5 if size < len(whole) - 1 else 2 if size < len(whole) else 0)
    assert out.read_bytes() == whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_lines_so_far(model, cli, tmp_path, number):
    command = ["transcribe", "--model=m", *files(*([each] for each in range(1, 13)))]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    model.before_call = lambda: model.calls % 100 == 11 and signal.raise_signal(number)
    expected = [f"é{each}\n" for each in range(1, 13)]
    assert cli(*command, status=128 + number).out == "".join(expected[:10])
    model.calls = 100
    assert "again to carry on" in cli(*command, "--out=out", status=128 + number).err
    cli(*command, "--out=out")
    signal.signal(signal.SIGINT, previous)
    assert ((tmp_path / "out").read_text(), model.calls) == ("".join(expected), 113)


def test_a_signal_waits_for_a_write_to_end(model, cli, monkeypatch):
    write = _output.Output.write
    monkeypatch.setattr(
        _output.Output, "write", lambda *given: (signal.raise_signal(15), write(*given))
    )
    assert cli("transcribe", "--model=m", *files([1], [2]), status=143).out == "é1\n"


@pytest.mark.parametrize("format", ["srt", "ctm"])
def test_a_long_recording_is_written_while_it_is_decoded(model, cli, tmp_path, format):
    levels, out, sizes = [each % 7 for each in range(90)], tmp_path / "out", []
    command = ["transcribe", "--model=m", f"--format={format}", "--out=out"]
    cli(*command, *(inputs := files([5], levels)))
    whole, expected = out.read_text(), []
    printer = Printer(format, expected.append)
    for id, each in (("u0", [5]), ("u1", levels)):
        printer.print(id, Reader().transcribe(speech(each), True)[0], len(each), Place(id))
    assert whole == "".join(expected)

    def watch():
        sizes.append(out.stat().st_size)
        if len(sizes) == 9:
            raise KeyboardInterrupt

    out.unlink()
    model.before_call = watch
    cli(*command, *inputs, status=130)
    assert len(set(sizes[1:])) > 2  # It grew again and again within the second recording.
    assert whole.startswith(half := out.read_text())
    assert "u1 where these inputs have call" in cli(*command, inputs[0], call(), status=2).err
    assert "more than these inputs" in cli(*command, inputs[0], status=2).err
    assert out.read_text() == half
    cli(*command, *inputs)
    assert out.read_text() == whole


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--format=text", "another --format"),
        ("--beam_size=3", "another --beam_size"),
        ("--channel=0", "another --channel"),
        ("model", "another model"),
        ("order", "it has u0 where these inputs have u2"),
        ("fewer", "more than these inputs"),
        ("audio", "its u1 was another file, or has changed"),
        ("edit", "its line 2 is not as asrkit wrote it"),
        ("notes", "its line 1 is not what this command writes"),
    ],
)
def test_another_output_is_left_as_it_is(model, cli, tmp_path, change, message):
    command, out = ["transcribe", "--model=m", "--format=kaldi", "--out=out"], tmp_path / "out"
    cli(*command, *(inputs := files([1], [2], [3]))[:2])
    model.checksum = change == "model"
    inputs = {"order": inputs[::-1], "fewer": inputs[:1]}.get(change, inputs)
    if change == "audio":
        soundfile.write("u1.wav", speech([9]), RATE)
        os.utime("u1.wav", (5, 5))
    before = {"edit": "u0 é1\nu1 mended\n", "notes": "notes"}.get(change, out.read_text())
    out.write_text(before)
    assert message in cli(*command, *[change] * (change[0] == "-"), *inputs, status=2).err
    assert out.read_text() == before


@pytest.mark.parametrize("format", ["kaldi", "jsonl"])
@pytest.mark.parametrize("kept", [0, 3, 17])
def test_a_redirected_output_is_carried_on_by_its_ids(model, cli, tmp_path, format, kept):
    command = ["transcribe", "--model=m", f"--format={format}"]
    command += files(*([each] for each in range(1, 21)))
    lines, out = cli(*command).out.splitlines(True), tmp_path / "out"
    half = "".join(lines[:kept]) + lines[kept][:-3]
    for wrong in (half.replace("é", "e") + "x", half.replace("u0", "v0")):
        out.write_text(wrong)
        assert "left as it is" in cli(*command, "--out=out", status=2).err
        assert out.read_text() == wrong
    out.write_text(half)
    model.calls = 0
    cli(*command, "--out=out")
    assert (out.read_text(), model.calls) == ("".join(lines), 20 - max(kept - 7, 0))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("content", ["my notes", "my notes\n" * 20, "\n" * 20])
def test_a_users_file_is_never_touched(model, cli, tmp_path, format, content):
    (tmp_path / "out").write_text(content)
    cli("transcribe", "--model=m", f"--format={format}", "--out=out", *files([1]), status=2)
    assert (tmp_path / "out").read_text() == content
    assert sorted(os.listdir()) == ["out", "u0.wav"]


def test_an_earlier_failure_is_still_reported_and_more_inputs_can_follow(model, cli, tmp_path):
    command = ["transcribe", "--model=m", "--out=out", "absent.wav"]
    cli(*command, *files([1]), status=2)
    soundfile.write("more.wav", speech([2]), RATE)
    assert "cannot read absent.wav" in cli(*command, "u0.wav", "more.wav", status=2).err
    assert (tmp_path / "out").read_text() == "\né1\né2\n"


def test_two_commands_do_not_share_a_file(model, cli, tmp_path):
    with _output.open_output(tmp_path / "out", "text"):
        error = cli("transcribe", "--model=m", "--out=out", *files([1]), status=2).err
    assert "another process" in error


def test_the_channels_of_a_call(model, cli):
    def out(format, channel="each", status=0):
        flags = [f"--format={format}", f"--channel={channel}"]
        return cli("transcribe", "--model=m", *flags, call(), status=status).out

    assert out("text") == "é1 é4\né2\n"
    assert out("kaldi") == "call-ch0 é1 é4\ncall-ch1 é2\n"
    assert out("kaldi", 1) == "call é2\n"
    assert out("kaldi", 2, status=2) == "call\n"
    assert [json.loads(line)["channel"] for line in out("jsonl").splitlines()] == [0, 1]
    assert out("ctm").splitlines()[1:] == [
        "call 1 3.200 0.600 é4 1.0000",
        "call 2 1.200 0.600 é2 1.0000",
    ]
    assert out("vtt").split("\n\n")[1:-1] == [
        "00:00:00.200 --> 00:00:01.200\n<v ch0>é1",
        "00:00:01.200 --> 00:00:02.200\n<v ch1>é2",
        "00:00:03.200 --> 00:00:04.000\n<v ch0>é4",
    ]
    assert "\n2\n00:00:01,200 --> 00:00:02,200\n[ch1] é2\n" in out("srt")


@pytest.mark.parametrize("command", ["transcribe", "align"])
def test_ctm_has_the_recordings_id_channel_and_times(model, cli, tmp_path, command):
    write_lines(tmp_path / "wav.scp", [f"talk {call()}"])
    write_lines(tmp_path / "segments", ["a talk 2.5 4 0", "b talk 1 2 1"])
    write_lines(tmp_path / "text", ["a é4", "b é2"])
    write_lines(tmp_path / "m.csv", ["id,wav,start,end,text", "a,call.wav,2.5,4,é4"])
    flags = [command, "--model=m", "--format=ctm"]
    expected = "talk 1 3.200 0.600 é4 1.0000\ntalk 2 1.200 0.600 é2 1.0000\n"
    assert cli(*flags, "wav.scp").out == expected
    assert cli(*flags, "--channel=0", "m.csv").out == "call 1 3.200 0.600 é4 1.0000\n"
    assert "contradicts b" in cli(*flags, "--channel=0", "wav.scp", status=2).err


@pytest.mark.parametrize("seconds", [6, 100])
def test_audio_that_is_cut_short_is_transcribed_as_far_as_it_goes(model, cli, tmp_path, seconds):
    (name,) = files([1 + each % 9 for each in range(seconds)])
    os.truncate(name, os.path.getsize(name) - 2 * 3 * RATE)
    rows = [f"{id},{name},{seconds - start},{seconds},x" for id, start in (("a", 4), ("b", 2))]
    write_lines(tmp_path / "m.csv", ["id,wav,start,end,text", *rows])
    heard = [f"é{1 + each % 9}" for each in range(seconds - 3)]

    result = cli("transcribe", "--model=m", name)
    assert result.out.split() == heard
    assert f"only the {seconds - 3}.00 s that can be read" in result.err
    assert cli("transcribe", "--model=m", "m.csv", status=2).out == f"{heard[-1]}\n\n"
    assert cli("align", "--model=m", "m.csv", status=2).err.count("cut short") == 2


def test_an_empty_transcript_of_silence_says_so(model, cli):
    soundfile.write("faint.wav", speech([1]) / 1000, RATE, "FLOAT")
    soundfile.write("hum.wav", np.sin(np.arange(RATE)) * 0.2, RATE)
    model.transcribe = lambda *_: [Transcript("")]
    result = cli("transcribe", "--model=m", *files([0]), "faint.wav", "hum.wav")
    assert result.err.splitlines() == [
        "warning: u0: its audio is silent",
        "warning: faint: its audio is very quiet: the peak is -108 dB of full scale",
    ]


def test_many_silent_files_are_counted(model, cli):
    lines = cli("transcribe", "--model=m", *files(*[[0]] * 9)).err.splitlines()
    assert lines[5:] == ["warning: 4 more empty transcripts are of silent or very quiet audio"]


def test_a_field_that_a_user_added_is_not_written_over(model, cli, tmp_path):
    command = ["transcribe", "--model=m", "--format=jsonl", *files([1], [2])]
    first = json.loads(cli(*command).out.splitlines()[0])
    (tmp_path / "out").write_text(line := json.dumps(first | {"ok": 1}, ensure_ascii=False) + "\n")
    cli(*command, "--out=out", status=2)
    assert (tmp_path / "out").read_text() == line


@pytest.mark.parametrize("sentences", [([1], [2]), ([1, 0, 0, 2, 0, 0, 3],)])
@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_can_hold_its_own_output(model, cli, tmp_path, format, sentences):
    files(*sentences)
    command = ["transcribe", "--model=m", f"--format={format}", "."]
    whole, out = cli(*command).out, tmp_path / f"u0.{format.replace('kaldi', 'txt')}"
    cli(*command, f"--out={out}")
    os.truncate(out, len(whole.encode()) - 3)
    cli(*command, f"--out={out}")
    assert out.read_text() == whole
