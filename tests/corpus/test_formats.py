"""Each format gives the one corpus, and what cannot be honoured is refused by name."""

import json

import numpy as np
import pytest
import soundfile

from asrkit import UserError
from asrkit.corpus import Corpus, DataOptions, NotPresent, _audio
from asrkit.corpus._listing import FileTracker
from asrkit.corpus._readers import commands
from asrkit.corpus._readers.values import BadRow
from support import formats
from support.corpora import noise, open_corpus
from support.formats import assert_lists, listed, recording, supervision, write_json, write_lines

each_format = pytest.mark.parametrize("write", formats.WRITERS, ids=lambda write: write.__name__)


@pytest.fixture
def spoken(tmp_path):
    return formats.some_speech(tmp_path / "my audio")


def samples(corpus, row):
    return _audio.read(_audio.Clip.of(corpus, row))


@each_format
def test_each_format_gives_the_same_utterances_and_samples(cli, spoken, tmp_path, write):
    path = write(spoken, tmp_path / "corpus")

    assert_lists(listed(cli, path), spoken, has_ids=write is not formats.nemo_offsets)
    corpus, by_text = open_corpus(path), {each.text: each for each in spoken}
    assert open_corpus(tmp_path / "corpus").digest() == corpus.digest()
    assert len(set(corpus.ids)) == 4
    for row, text in enumerate(corpus.texts):
        np.testing.assert_array_equal(samples(corpus, row), soundfile.read(by_text[text].path)[0])
        assert corpus.speakers[row] in ("", by_text[text].speaker)


@each_format
def test_an4s_test_set_is_the_same_in_each_format(cli, real_data, tmp_path, write):
    spoken = formats.an4(real_data("an4"), "test")
    assert len(spoken) == 130
    assert_lists(listed(cli, write(spoken, tmp_path)), spoken, write is not formats.nemo_offsets)


def test_splits_go_by_name_and_lists_that_repeat_them_are_left(spoken, tmp_path):
    for name, some in {"train": spoken[:2], "dev": spoken[2:3], "validated": spoken}.items():
        rows = (f"{each.path}\t{each.text}" for each in some)
        write_lines(tmp_path / f"cv/en/{name}.tsv", ["path\tsentence", *rows])

    def ids(data, **keys):
        return list(
            Corpus.Params(**keys).Instantiate().build_index(DataOptions(str(tmp_path / data))).ids
        )

    assert (ids("cv"), ids("cv/en", split="dev")) == (["u0", "u1"], ["u2"])
    assert len(ids("cv/en/validated.tsv")) == 4
    assert ids("cv", split="test", path=str(tmp_path / "cv/en/dev.tsv")) == ["u2"]
    for data in ("cv", "cv/en/train.tsv"):
        with pytest.raises(NotPresent, match="has no test set"):
            ids(data, split="test")
    with pytest.raises(UserError, match="no file or folder") as error:
        ids("cv", split="dev", path="absent.tsv")
    assert not isinstance(error.value, NotPresent)


@pytest.mark.parametrize("write", [formats.kaldi, formats.nemo, formats.plain_folder])
def test_splits_may_be_folders(spoken, tmp_path, write):
    write(spoken[:3], tmp_path / "data/train")
    write(spoken[3:], tmp_path / "data/valid")
    for split, count in [("train", 3), ("dev", 1)]:
        dataset = Corpus.Params(split=split).Instantiate()
        assert len(dataset.build_index(DataOptions(str(tmp_path / "data")))) == count


def test_a_folder_for_each_label_and_namesakes_among_files(tmp_path):
    for label in ("no", "yes"):
        formats.some_speech(tmp_path / label, ["x"])
    (tmp_path / "yes/loop").symlink_to(tmp_path)
    corpus = open_corpus(tmp_path)
    assert (list(corpus.ids), list(corpus.texts)) == (["no/u0", "yes/u0"], ["no", "yes"])


def test_relative_paths_start_at_the_manifest_and_else_at_the_working_folder(tmp_path, monkeypatch):
    for path, seconds in {"a/b/c/x.wav": 1, "work/x.wav": 2, "work/y.wav": 3}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / path, noise(seconds), 16000)
    manifest = write_lines(tmp_path / "a/b/c/m.csv", ["wav,text", "x.wav,A", "y.wav,B"])
    assert open_corpus(manifest).seconds.tolist() == [1, 0]
    monkeypatch.chdir(tmp_path / "work")
    assert open_corpus(manifest).seconds.tolist() == [1, 3]


def test_lhotse_reads_the_channel_that_a_supervision_names(spoken, tmp_path):
    stereo = np.stack([noise(1, 1), noise(1, 2)], axis=1).astype(np.float32)
    soundfile.write(tmp_path / "call.wav", stereo, 16000, "FLOAT")
    write_json(tmp_path / "recordings.jsonl", [recording("call", "call.wav", [4, 5])])
    channels = zip(spoken, (5, 4, [4, 5], 6), strict=True)
    write_json(tmp_path / "supervisions.jsonl", (supervision(e, "call", 0, c) for e, c in channels))

    corpus = open_corpus(tmp_path / "recordings.jsonl")

    for row, expected in enumerate([stereo[:, 1], stereo[:, 0], stereo.mean(axis=1)]):
        np.testing.assert_allclose(samples(corpus, row), expected[: corpus.num_samples[row]])
    assert corpus.known_problems() == {3: "its recording has no channel 6"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"type": "MixedCut", "tracks": []}, "a mixed cut"),
        ({"type": "PaddingCut"}, "a padding cut"),
        ({"recording": None, "features": {}}, "features are not read"),
        ({"recording": recording("r", "x", transforms=[{"name": "Speed"}])}, r"transforms \(Speed"),
        ({"recording": {"sources": [{"type": "url"}]}}, "type 'url'"),
    ],
)
def test_lhotse_constructs_that_cannot_be_honoured(spoken, tmp_path, change, named):
    cut = {"id": "c", "duration": 1, "supervisions": [supervision(spoken[0], "r")]}
    cut["recording"] = recording("r", spoken[0].path)
    with pytest.raises(UserError, match=rf"cuts\.jsonl:2: .*{named}"):
        open_corpus(write_json(tmp_path / "cuts.jsonl", [cut, cut | change]))


def test_kaldi_archives_and_features_are_refused(tmp_path):
    write_lines(tmp_path / "feats.scp", ["a x.ark:5"])
    with pytest.raises(UserError, match="features are not read"):
        open_corpus(tmp_path)
    write_lines(tmp_path / "wav.scp", ["a x.ark:5"])
    with pytest.raises(UserError, match=r"wav\.scp:1: .*archive"):
        open_corpus(tmp_path)


def test_a_shell_command_runs_only_behind_the_flag_and_once(cli, spoken, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "LONGEST_SECONDS", 1)
    folder, mark = formats.kaldi(spoken, tmp_path / "kaldi"), tmp_path / "ran"
    lines = [f"u0 echo >> {mark}; cat '{spoken[0].path}' |", "u1 echo oops >&2; false | cat |"]
    write_lines(folder / "wav.scp", [*lines, "u2 sleep 60 |", "u3 cat |"])

    assert "wav.scp:1: this entry is a shell command" in cli("inspect", folder, status=2).err
    assert not mark.exists()
    report = json.loads(cli("inspect", folder, "--json", "--allow_shell_commands").out)
    assert report["seconds"] == 0.5
    for each, reason in zip(
        report["skipped"], ["status 1: oops", "over 1 s", "empty"], strict=True
    ):
        assert reason in each["reason"]

    write_lines(folder / "wav.scp", lines[:1])
    runs = len(mark.read_text())
    monkeypatch.setattr(commands.os.path, "isfile", lambda word: word.endswith(".wav"))
    for _ in range(2):
        assert len(listed(cli, folder, "--allow_shell_commands")) == 1
    assert len(mark.read_text()) == runs
    soundfile.write(spoken[0].path, noise(2), 16000)
    assert listed(cli, folder, "--allow_shell_commands")[0]["seconds"] == 2
    assert "--allow_shell_commands" in cli("inspect", folder, status=2).err


def test_a_command_that_fails_runs_once_for_all_its_utterances(tmp_path):
    tracker, mark = FileTracker(allow_commands=True), tmp_path / "ran"
    for _ in range(3):
        with pytest.raises(BadRow, match="status 3"):
            commands.output_of(f"echo >> {mark}; exit 3", "here", tracker)
    assert mark.read_text() == "\n"
