"""A manifest's extra columns, manifests with no text, and another column as the text."""

import json

import numpy as np
import pytest
import soundfile

from asrkit import UserError
from asrkit.corpus import Corpus, Mixture, _extras, _listing
from asrkit.corpus._dataset import DataOptions, hold_out
from asrkit.corpus._index import NO_TRANSCRIPT, Index
from support import formats
from support.corpora import age, noise, open_corpus
from support.formats import write_json, write_lines


@pytest.fixture
def folder(tmp_path):
    for name in "abc":
        soundfile.write(tmp_path / f"{name}.wav", noise(0.25), 8000)
    return tmp_path


def extras(corpus):
    return {name: list(corpus.extra(name)) for name in corpus.extra_names()}


def build(p, location="unused"):
    return p.Instantiate().build_index(DataOptions(str(location)))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            [",Path,Text, Language ,Noise Level", "0,a.wav,x, en ,3", "1,b.wav,y"],
            {"language": ["en", ""], "noise_level": ["3", ""]},
        ),
        (
            ["id,path,text,spk,label,duration,age", "1,a.wav,x,s,yes,0.5,"],
            {"label": ["yes"], "duration": ["0.5"], "age": [""]},
        ),
        (["path,label", "a.wav,yes"], {"label": ["yes"]}),
        (
            ["path;text;weight;tags", "a.wav;x;0,5;p,q", "b.wav;x;1.250,5", "c.wav;x;1 250,5"],
            {"weight": ["0.5", "1250.5", "1250.5"], "tags": ["p,q", "", ""]},
        ),
        (["path,text,tag,Tag", "a.wav,x,p,q"], {"tag": ["p"], "tag_2": ["q"]}),
        (
            ["path,text,\u092d\u093e\u0937\u093e", "a.wav,x,e\u0301"],
            {"\u092d\u093e\u0937\u093e": ["\u00e9"]},
        ),
        (
            [
                '{"wav": "a.wav", "txt": "x", "isNoisy": true, "w": 1.50, "nested": {"w": 2}}',
                '{"wav": "b.wav", "txt": 7, "is_noisy": false, "w": null, "late": "\\ud800"}',
                '{"wav": "c.wav", "txt": ["a bad row"], "w": 3, "list": [1]}',
            ],
            {"isnoisy": ["true", "false", ""], "w": ["1.50", "", "3"], "late": ["", "?", ""]},
        ),
    ],
)
def test_tables_and_json(folder, lines, expected):
    assert extras(open_corpus(write_lines(folder / "manifest", lines))) == expected


def test_names_match_as_typed_and_a_wrong_one_gets_a_suggestion(folder):
    lines = ["path,text,client_id,NoiseLevel", "a.wav,x,ann,3"]
    corpus = open_corpus(write_lines(folder / "m.csv", lines))
    assert [corpus.extra(name)[0] for name in ("noise_level", " Noise level")] == ["3", "3"]
    assert list(corpus.extra("speaker")) == ["ann"]
    with pytest.raises(UserError, match=r"no extra column 'noiselevl'\. Did you mean noiselevel"):
        corpus.extra("noiselevl")


def test_kaldi_utt2_files(tmp_path, caplog):
    data = formats.kaldi(formats.some_speech(tmp_path), tmp_path / "data")
    write_lines(data / "utt2lang", ["u2 fr", "u0 en us", "u3"])
    write_lines(data / "utt2lang.bak", ["u0 xx"])
    age(tmp_path)
    assert extras(open_corpus(data)) == {"lang": ["en us", "", "fr", ""]}

    write_lines(data / "utt2weight", ["u1 2"])
    write_lines(data / "utt2mood", ["u1 glad", "u1 sad"])
    assert open_corpus(data).extra_names() == ["lang", "weight"]
    assert "utt2mood:2: the id u1 is used twice" in caplog.text


def test_lhotse_language_gender_and_custom(tmp_path):
    (each, *_) = formats.some_speech(tmp_path)
    own = {"language": "en", "gender": "f", "custom": {"snr": 5, "array": {"shape": [1]}}}
    cut = {
        "id": "cut",
        "duration": each.seconds,
        "supervisions": [formats.supervision(each, "r") | own],
        "recording": formats.recording("r", each.path),
        "custom": {"snr": 9, "room": "hall"},
    }
    found = extras(open_corpus(write_json(tmp_path / "cuts.jsonl", [cut])))
    assert found == {"language": ["en"], "gender": ["f"], "snr": ["5"], "room": ["hall"]}


def test_columns_survive_the_cache_selection_joining_mixing_and_packing(cli, folder, monkeypatch):
    lines = ["id,path,text,Language", *(f"u{n},a.wav,x,l{n}" for n in range(200))]
    first = write_lines(folder / "train.csv", lines)
    rows = [{"id": n, "wav": "b.wav", "txt": "y", "w": n, "language": -n} for n in range(1, 101)]
    second = write_json(folder / "dev.json", rows)
    languages = [f"l{n}" for n in range(200)] + [str(-n) for n in range(1, 101)]
    expected = {"language": languages, "w": [""] * 200 + [str(n) for n in range(1, 101)]}
    age(folder)
    joined = Index.concatenate([open_corpus(first), open_corpus(second)])
    assert extras(joined) == expected

    part = joined.take(np.array([299, 0, 7])).take([0, 2]).without_transcripts()
    assert extras(part) == {"language": ["-100", "l7"], "w": ["100", ""]}
    with monkeypatch.context() as patch:
        patch.setattr(_listing.FileTracker, "watch", None)  # No manifest is read again.
        mixture = build(Mixture.Params(weights={str(first): 1, str(second): 1}))
    dev_first = np.r_[200:300, 0:200]
    assert extras(mixture) == extras(joined.take(dev_first))

    cli("pack", folder, f"--out={folder / 'out'}")
    packed = open_corpus(folder / "out")
    assert extras(packed) == extras(mixture)
    assert packed.digest() == mixture.digest()


def test_a_column_of_values_that_never_repeat(folder, monkeypatch):
    monkeypatch.setattr(_extras, "_MAX_SHARED_VALUES", 3)
    values = ["p", "q", "r", "s", "r", "", "p"]
    rows = [{"id": n, "wav": "a.wav", "txt": "x", "v": v} for n, v in enumerate(values)]
    column = open_corpus(write_json(folder / "m.json", rows)).extra("v")
    assert list(column) == values
    assert column.coded()[0] == ["p", "q", "r", "s", ""]


def test_rows_that_each_have_another_key_meet_the_limit(folder, caplog):
    rows = [{"id": n, "wav": "a.wav", "txt": "x", f"k{n}": n, "all": n} for n in range(150)]
    corpus = open_corpus(write_json(folder / "m.json", rows))
    assert (len(corpus.extra_names()), corpus.extra("all")[149], corpus.bad_rows()) == (
        100,
        "149",
        {},
    )
    assert caplog.text.count("the limit is 100 extra columns") == 1
    assert "m.json:100: the limit is 100 extra columns, so k99 " in caplog.text


def test_inspect_names_the_columns(cli, folder):
    lines = ["path,text,language,age", "a.wav,x,en,", "b.wav,x,,", "c.wav,x,fr,"]
    manifest = write_lines(folder / "m.csv", lines)
    assert "language: 2 rows, such as 'en', 'fr'\n  age: 0 rows\n" in cli("inspect", manifest).out
    columns = json.loads(cli("inspect", "--json", manifest).out)["extra_columns"]
    assert columns["language"] == {"rows": 2, "examples": ["en", "fr"]}


def test_another_column_as_the_text_keeps_the_held_out_set_and_changes_the_digest(folder):
    def corpus(languages, **keys):
        rows = [f"u{n},a.wav,word {n},{language}" for n, language in enumerate(languages)]
        manifest = write_lines(folder / "m.csv", ["id,path,text,language", *rows])
        return build(Corpus.Params(**keys), manifest)

    languages = ["en", "fr"] * 10
    words, labels = corpus(languages), corpus(languages, text_column="Language")
    changed = corpus(["de", *languages[1:]], text_column="language")

    assert list(labels.texts) == languages
    held = [
        list(hold_out(each, 0.25, by_speaker=False)[1].ids) for each in (words, labels, changed)
    ]
    assert held[0] == held[1] == held[2]
    assert len({each.digest() for each in (words, labels, changed)}) == 3
    assert corpus(["de", *languages[1:]]).digest() == words.digest()
    assert corpus(["en", ""], text_column="language").bad_rows() == {1: NO_TRANSCRIPT}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("m.csv", ["path", "a.wav", "b.wav"]),
        ("m.csv", ["My recordings", "path,language", "a.wav,en", "b.wav,fr"]),
        ("m.tsv", ["audio\tduration", "a.wav\t1", "b.wav\t1"]),
        ("m.csv", ["file_name,language,weight", "a.wav,en,1", "b.wav,fr,2"]),
        ("m.json", ['{"audio_filepath": "a.wav"}', '{"audio_filepath": "b.wav"}']),
    ],
)
def test_a_manifest_with_no_text_serves_a_task_with_none(folder, name, lines):
    manifest = write_lines(folder / "lists" / name, lines)
    write_lines(folder / "lists/config.json", ['{"unrelated": 1}'])
    for location in (manifest, folder / "lists"):
        corpus = build(Corpus.Params(), location)
        assert (list(corpus.ids), list(corpus.problems)) == (["a", "b"], [NO_TRANSCRIPT] * 2)
        assert corpus.without_transcripts().bad_rows() == {}


def test_a_list_of_some_files_does_not_hide_the_other_audio_in_its_folder(folder):
    write_lines(folder / "ratings.csv", ["path,rating", "a.wav,3"])
    assert list(open_corpus(folder).ids) == ["a", "b", "c"]


def test_a_text_column_of_an_unknown_name_gets_advice(cli, folder):
    manifest = write_lines(folder / "m.csv", ["path,transkript", "a.wav,hello"])
    assert "columns (transkript) is the text" in cli("inspect", manifest, status=2).err


def test_a_manifest_with_text_hides_one_without(folder):
    write_lines(folder / "durations.csv", ["path,duration", "a.wav,1"])
    write_lines(folder / "lists/m.csv", ["path,text", "b.wav,hello"])
    assert list(open_corpus(folder).texts) == ["hello"]


def test_transcripts_beside_the_audio_come_before_a_manifest_with_no_text(folder):
    write_lines(folder / "m.csv", ["path,language", "a.wav,en"])
    write_lines(folder / "a.txt", ["hello"])
    assert list(build(Corpus.Params(), folder).texts) == ["hello", "", ""]
    labelled = build(Corpus.Params(text_column="language"), folder)
    assert (list(labelled.texts), labelled.bad_rows()) == (["en"], {})
