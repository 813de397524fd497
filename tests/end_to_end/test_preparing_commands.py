"""`asrkit label`, `segment` and `audit`, with a demo model that has really learned."""

import csv
import functools
import itertools
import json
import random
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr

from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._decoding.preparing import stretches
from asrkit._text.normalization import normalize
from asrkit.cli import _transcribe
from asrkit.corpus import SyntheticDigits, _splits
from asrkit.corpus._synthetic import WORDS
from asrkit.inference._loading import load_model
from support import spoiling
from support.corpora import open_corpus
from support.shared_run import STRINGS_PER_VOICE, copy_of_run
from support.spoken import joined


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Gives the flag for the model, which is loaded once for all the commands."""
    logdir, load, loaded = copy_of_run(tmp_path_factory), _transcribe.load, []

    def load_once(flags):
        loaded[:] = loaded or [load(flags)]
        return loaded[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_transcribe, "load", load_once)
        yield f"--model={logdir}"


@functools.cache
def clips():
    """Returns the path and the text of some utterances."""
    p = SyntheticDigits.Params(split="test", strings_per_voice=STRINGS_PER_VOICE)
    corpus = p.Instantiate().build_index(None)
    return [pair for pair in zip(corpus.paths, corpus.texts, strict=True) if " " in pair[1]][:24]


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """Gives the clips as one file, by a relative path, and the span of each."""
    monkeypatch.chdir(tmp_path)
    audio = [soundfile.read(path)[0] for path, _ in clips()]
    samples, spans = joined(audio, 16000, np.random.default_rng(0))
    soundfile.write("talk.flac", samples, 16000)
    return "talk.flac", spans


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_labels_are_a_corpus_and_an_interrupted_file_is_carried_on(
    model, recording, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(stretches, "STRETCH_SECONDS", 20)
    monkeypatch.setattr(stretches, "_SEARCH_SHARE", 0.25)
    command = ["label", model, ".", "--max_seconds=5"]  # The folder will hold the output too.
    cli(*command, "--out=out/whole.txt")
    whole = rows_of(Path("out/whole.txt").read_text())
    assert jiwer.wer(" ".join(x for _, x in clips()), " ".join(x["text"] for x in whole)) < 0.1
    assert all(0 < x["confidence"] <= 1 and 0 < x["duration"] <= 5 for x in whole)

    transcribe, heard = AudioDecoder.transcribe_corpus, []

    def interrupted_once(self, corpus, with_words):
        heard.append(corpus.num_samples.tolist())
        for result in itertools.chain.from_iterable(transcribe(self, corpus, with_words)):
            yield [result]
            if len(heard) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(AudioDecoder, "transcribe_corpus", interrupted_once)
    assert "carry on" in cli(*command, "--out=parts.jsonl", status=130).err
    assert 0 < len(rows_of(Path("parts.jsonl").read_text())) < len(whole)
    cli(*command, "--out=parts.jsonl")
    assert rows_of(Path("parts.jsonl").read_text()) == whole
    assert sum(heard[0]) == soundfile.info(recording[0]).frames
    assert heard[1] == heard[0][1:]
    assert "--max_seconds" in cli(*command[:-1], "--out=parts.jsonl", status=2).err

    monkeypatch.chdir("/")
    corpus = open_corpus(tmp_path / "parts.jsonl")
    assert corpus.bad_rows() == {}
    np.testing.assert_allclose(corpus.starts / 16000, [x["offset"] for x in whole], atol=1e-4)
    np.testing.assert_allclose(corpus.seconds, [x["duration"] for x in whole], atol=1e-4)


def test_subtitles_with_wrong_times_and_digits_become_segments(model, recording, cli):
    (audio, spans), lost = recording, range(10, 13)
    texts = [" ".join(str(WORDS.index(word)) for word in text.split()) for _, text in clips()]
    cues = [
        *texts[: lost.start],
        *texts[lost.stop : 20],
        "This was never said at all.",
        *texts[20:],
    ]
    Path("talk.srt").write_text(
        "".join(f"{n}\n01:00:{n:02},000 --> 01:00:00,500\n{x}\n\n" for n, x in enumerate(cues, 1))
    )
    report = cli("segment", model, audio, "talk.srt", "--out=talk.jsonl", "--max_seconds=6").out
    assert "Not spoken, line 70: This was never said at all." in report
    assert "Not written, 0:00:" in report
    rows = rows_of(Path("talk.jsonl").read_text())
    for row in rows:
        start, end = row["offset"], row["offset"] + row["duration"]
        near = [at for at, (a, b) in enumerate(spans) if a < end - 0.3 and b > start + 0.3]
        assert row["text"] in " ".join(texts[at] for at in near)
        assert lost[1] not in near
    assert sum(len(row["text"]) for row in rows) > 0.8 * sum(map(len, cues))

    Path("other.txt").write_text("It was the best of times, and one or two things were not. " * 9)
    refused = cli("segment", model, audio, "other.txt", "--out=other.jsonl", status=2)
    assert "another recording" in refused.err
    assert not list(Path().glob("other.jsonl")) + list(Path().glob(".*partial"))


def test_mistakes_are_refused_before_any_work(recording, cli):
    audio, model = recording[0], "--model=absent"
    Path("notes.txt").write_text("mine")
    Path("empty.txt").write_text("\n* * *\n")
    Path("corpus.csv").write_text(f"path,text\n{audio},one\n")
    for reason, *arguments in [
        ("exists already", "segment", audio, "notes.txt", "--out=notes.txt"),
        ("exists already", "audit", "corpus.csv", "--out=corpus.csv"),
        ("left as it is", "label", audio, "--out=notes.txt"),
        ("recording first", "segment", "notes.txt", audio, "--out=new"),
        ("has no words", "segment", audio, "empty.txt", "--out=new"),
        ("cannot read", "segment", "notes.txt", "notes.txt", "--out=new"),
        ("a pipe", "label", "/dev/stdin", "--out=new"),
        ("needs --out", "audit", "corpus.csv", "--drop=5%"),
    ]:
        assert reason in cli(*arguments, model, status=2).err
    assert Path("notes.txt").read_text() == "mine"
    assert not Path("new").exists()


def test_the_audit_finds_wrong_labels_and_leaks_and_writes_the_rest(model, recording, cli):
    chance, texts = random.Random(0), [text for _, text in clips()]
    rows = [
        [f"u{n}", path, text, f"s{n % 3}", "test" if n > 19 else "train", f"room {n}", text.upper()]
        for n, (path, text) in enumerate(clips())
    ]
    for row, kind in zip(rows[2:], spoiling.KINDS, strict=False):
        row[2] = spoiling.spoiled(row[2], kind, texts, chance)
    shutil.copy(rows[0][1], "copy.flac")
    soundfile.write(
        "recoded.mp3", soxr.resample(soundfile.read(rows[1][1])[0], 16000, 22050), 22050
    )
    rows += [
        ["copy", "copy.flac", texts[0], "", "test", "", ""],
        ["recoded", "recoded.mp3", texts[1].title() + ".", "", "test", "", ""],
        ["long", recording[0], " ".join(texts[:9] + texts[12:]), "", "dev", "", ""],
        ["gone", "gone.flac", "one", "", "train", "", ""],
        ["blank", rows[6][1], "", "", "train", "", ""],
    ]
    with Path("all.csv").open("w") as file:
        header = ["id", "path", "text", "speaker", "split", "Room", "normalized_text"]
        csv.writer(file).writerows([header, *rows])

    lines = rows_of(cli("audit", model, "all.csv", "--json", "--out=new/a.jsonl", "--drop=5").out)
    assert sorted(each["id"] for each in lines) == sorted(row[0] for row in rows)
    assert [x["suspicion"] for x in lines] == sorted((x["suspicion"] for x in lines), reverse=True)
    assert [each["id"] for each in lines if "problem" in each] == ["gone", "blank"]
    assert {each["id"] for each in lines[2:7]} == {"u2", "u3", "u4", "u5", "long"}
    copies = {each["id"]: each["same_audio_as"] for each in lines if "same_audio_as" in each}
    assert copies == {"copy": "u0", "u0": "copy", "recoded": "u1", "u1": "recoded"}
    assert {each["id"] for each in lines if "same_text_as" in each} >= copies.keys()

    def described(corpus):
        extras = map(corpus.extra, ("room", "normalized_text"))
        columns = (corpus.ids, corpus.paths, corpus.texts, corpus.speakers, corpus.num_samples)
        return list(zip(*columns, _splits.of_rows(corpus), *extras, strict=True))

    left_out = {each["id"] for each in lines[:7]}
    kept = [row for row in described(open_corpus("all.csv")) if row[0] not in left_out]
    assert described(open_corpus("new/a.jsonl")) == kept

    cli("pack", "all.csv?split=train", "--out=packed")
    report = cli("audit", model, "packed", "--out=b.jsonl", "--drop=20%").out
    (cut,) = next(each["differences"] for each in lines if each["id"] == "u3")
    assert f"[{cut['heard']}]" in report
    assert "Rows that cannot be compared: 2" in report
    unpacked = open_corpus("b.jsonl")
    assert list(unpacked.ids) == [row[0] for row in kept if row[5] == "train"]
    assert unpacked.bad_rows() == {}


def test_whisper_scores_words_and_not_their_style(real_data):
    corpus = open_corpus(real_data("LibriSpeech"))
    row = list(corpus.ids).index("1970-28415-0023")
    decoder = load_model("openai/whisper-tiny", {}, None, None).decoder
    features = decoder.features_of([soundfile.read(corpus.paths[row], dtype="f4")[0]], 16000)
    ((heard, score),) = decoder.transcriber.transcribe_and_score(features)
    own, words = score(heard.text), heard.text.split()
    assert -15 < own < 0
    assert score(normalize(heard.text).upper()) == pytest.approx(own, abs=1e-3)
    assert score(" ".join([*words[:2], "giraffe", *words[3:]])) < own - 10
    assert score(" ".join(words[:3])) < own - 5
    assert score("word " * 500) == -np.inf
