import logging
import os
import shutil

import pytest
import soundfile

from asrkit import UserError
from asrkit.corpus import An4, DataOptions, LibriSpeech, NotPresent, SyntheticDigits, _audio
from asrkit.corpus._dataset import hold_out
from support.corpora import ROOT, age, noise, open_corpus, some_utterances, write_subset


def index(p, folder):
    return p.Instantiate().build_index(DataOptions(str(folder)))


@pytest.fixture
def subset(tmp_path):
    return write_subset(tmp_path / "LibriSpeech/train-a", some_utterances([1, 2], each=2))


@pytest.fixture
def measured(monkeypatch):
    files, measure = [], _audio.measure
    monkeypatch.setattr(_audio, "measure", lambda *how: files.append(how) or measure(*how))
    return files


@pytest.mark.parametrize("where", [".", "..", "../.."])
def test_librispeech_is_found_at_any_level_and_not_written_to(subset, tmp_path, where):
    before = sorted(tmp_path.rglob("*"))
    corpus = index(LibriSpeech.Params(), subset / where)
    assert list(corpus.ids) == ["1-1-0000", "1-1-0001", "2-1-0000", "2-1-0001"]
    assert list(corpus.texts) == ["THE CAT SAT", "A DOG RAN"] * 2
    assert list(corpus.speakers) == ["1", "1", "2", "2"]
    assert corpus.seconds.tolist() == [0.91, 1.01, 0.92, 1.02]
    assert (subset / "2/1/2-1-0001.flac").samefile(corpus.paths[3])
    assert sorted(tmp_path.rglob("*")) == before


def test_subsets_are_chosen_by_pattern_and_may_be_links(subset, tmp_path):
    elsewhere = write_subset(tmp_path / "disk2/big", some_utterances([3], each=1))
    (subset.parent / "train-b").symlink_to(elsewhere)
    write_subset(subset.parent / "dev-a", some_utterances([4]))

    corpus = index(LibriSpeech.Params(), tmp_path)

    assert list(corpus.subsets) == ["train-a"] * 4 + ["train-b"]
    assert (corpus.ids[4], corpus.known_problems()) == ("3-1-0000", {})
    with pytest.raises(NotPresent, match="asrkit download librispeech"):
        index(LibriSpeech.Params(subsets=("test-*",)), tmp_path)
    with pytest.raises(UserError, match=r"no subset train-c\. It has: dev-a, train-a, train-b"):
        index(LibriSpeech.Params(subsets=("train-a", "train-c")), tmp_path)


def test_audio_is_measured_once_and_again_when_a_file_changes(subset, measured):
    age(subset)
    first = open_corpus(subset)
    assert open_corpus(subset).digest() == first.digest()
    assert len(measured) == 4

    soundfile.write(subset / "1/1/1-1-0000.flac", noise(2), 16000)
    assert open_corpus(subset).seconds[0] == 2
    assert len(measured) == 5
    transcripts = subset / "1/1/1-1.trans.txt"
    transcripts.write_text(transcripts.read_text().replace("CAT", "COW"))
    assert open_corpus(subset).texts[0] == "THE COW SAT"
    write_subset(subset, some_utterances([3], each=1))
    assert len(open_corpus(subset)) == 5
    shutil.rmtree(subset / "2")
    assert len(open_corpus(subset)) == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-40], lambda b: b.replace(b"CAT", b"BAT")]
)
def test_a_damaged_index_is_rebuilt(subset, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    expected = open_corpus(subset).digest()
    (file,) = (tmp_path / "cache/indexes").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert open_corpus(subset).digest() == expected


def test_a_cache_that_cannot_be_written_is_only_a_warning(subset, monkeypatch, caplog):
    monkeypatch.setenv("ASRKIT_CACHE", str(subset / "1/1/1-1.trans.txt"))
    with caplog.at_level(logging.WARNING):
        assert len(open_corpus(subset)) == 4
    assert "ASRKIT_CACHE" in caplog.text


def test_every_bad_utterance_stays_in_the_index_with_its_reason(tmp_path):
    chapter = write_subset(tmp_path / "train", some_utterances([1], each=5)) / "1/1"
    (chapter / "1-1-0000.flac").unlink()
    (chapter / "1-1-0001.flac").write_text("not audio")
    (chapter / "1-1-0002.flac").write_bytes((chapter / "1-1-0002.flac").read_bytes()[:9000])
    (chapter / "1-1-0003.flac").unlink()
    os.mkfifo(chapter / "1-1-0003.flac")
    shutil.copy(chapter / "1-1-0004.flac", chapter / "stray.flac")
    with (chapter / "1-1.trans.txt").open("a") as file:
        file.write("1-1-0004 AGAIN\n")

    problems = open_corpus(tmp_path).known_problems()

    expected = ["No such", "damaged", "cut short", "not a regular", None, "twice", "no transcript"]
    assert list(problems) == [0, 1, 2, 3, 5, 6]
    assert all(expected[row] in problem for row, problem in problems.items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_transcripts_may_be_saved_as_windows_does(subset, encoding):
    text = "1-1-0000\tCAFE\u0301   AU LAIT \r\n\r\n1-1-0001\r\n"
    (subset / "1/1/1-1.trans.txt").write_bytes(text.encode(encoding))
    assert list(open_corpus(subset).texts)[:2] == ["CAF\u00c9 AU LAIT", ""]


def test_another_encoding_is_refused_with_its_line(subset):
    (subset / "1/1/1-1.trans.txt").write_bytes(b"1-1-0000 A\n1-1-0001 CAF\xc9\n")
    with pytest.raises(UserError, match=r"1-1\.trans\.txt:2: this is not UTF-8"):
        open_corpus(subset)


def test_sphinx_pairs_lines_by_id(tmp_path):
    (tmp_path / "an4/etc").mkdir(parents=True)
    (tmp_path / "an4/wav/set/ann").mkdir(parents=True)
    soundfile.write(tmp_path / "an4/wav/set/ann/a.wav", noise(1), 16000)
    soundfile.write(tmp_path / "an4/wav/set/ann/b.sph", noise(2), 16000, format="NIST")
    (tmp_path / "an4/etc/an4_train.fileids").write_text("set/ann/a\nset/ann/b\nset/ann/c\n")
    transcription = tmp_path / "an4/etc/an4_train.transcription"
    transcription.write_text("NO GO (b)\n<s> YES </s> (a)\nLOST (d)\n")

    corpus = index(An4.Params(), tmp_path)

    assert list(corpus.texts) == ["YES", "NO GO", "", "LOST"]
    assert (corpus.seconds.tolist(), corpus.speakers[0]) == ([1, 2, 0, 0], "ann")
    assert list(corpus.known_problems()) == [2, 3]
    transcription.write_text("YES (a)\nNO ID\n")
    with pytest.raises(UserError, match=r"transcription:2: expected `TEXT \(id\)`"):
        index(An4.Params(), tmp_path)


def test_real_corpora_have_their_published_sizes(real_data):
    train, test = (index(An4.Params(split=each), real_data("an4")) for each in ("train", "test"))
    assert (len(train), len(test), len(set(train.speakers))) == (948, 130, 74)
    assert sum(len(text.split()) for text in test.texts) == 773
    assert not train.known_problems()


@pytest.mark.parametrize(("fraction", "count"), [(0, 1), (0.3, 3), (1, 9)])
def test_held_out_speakers_are_in_one_set_only(tmp_path, fraction, count):
    corpus = open_corpus(write_subset(tmp_path / "train", some_utterances(range(10), each=2)))
    train, dev = hold_out(corpus, fraction, by_speaker=True)
    assert len(set(dev.speakers)) == count
    assert not set(train.speakers) & set(dev.speakers)
    assert sorted([*train.ids, *dev.ids]) == sorted(corpus.ids)


def test_the_demo_corpus_is_small_synthetic_and_holds_voices_out(tmp_path):
    folder = ROOT / "asrkit/corpus/digits"
    assert sum(file.stat().st_size for file in folder.iterdir()) < 3e6
    rows = [line.split("\t") for line in (folder / "voices.tsv").read_text().splitlines()[1:]]
    assert len({row[2].partition("+")[2] for row in rows}) == len(rows)
    speakers = []
    for split in ("train", "dev", "test"):
        corpus = index(SyntheticDigits.Params(split=split, strings_per_voice=1), tmp_path)
        assert "synthetic" in corpus.summary()
        speakers += corpus.speakers
    assert sorted(speakers) == [row[0] for row in rows]
