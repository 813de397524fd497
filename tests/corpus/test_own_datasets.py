"""A user's own dataset, a subclass of a built-in one, and `check_dataset`."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import soundfile

from asrkit import UserError
from asrkit.corpus import (
    Corpus,
    DataOptions,
    Fsdd,
    LibriSpeech,
    ListedDataset,
    Mixture,
    NotPresent,
    Utterance,
    _audio,
    write_pack,
)
from asrkit.corpus._dataset import index_of
from asrkit.hyperparams import Define
from asrkit.testing import check_dataset
from support.corpora import age, noise, some_utterances, write_subset
from support.formats import write_lines


def listing(function):
    """Returns the Params of a dataset whose utterances are `function(data folder)`."""

    class Own(ListedDataset):
        class Params(ListedDataset.Params):
            split: str = Define("train", "Only tells cache files apart.")

        def list_utterances(self, data):
            return function(data.path)

    return Own.Params()


def build(p, folder):
    return index_of(p, DataOptions(str(folder)))


def every_file(folder):
    if not (paths := list(folder.glob("*.wav"))):
        raise NotPresent(f"{folder} has no audio")
    return [Utterance(path.stem, path, "x") for path in paths]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    soundfile.write(folder / "a.wav", noise(1), 16000)
    soundfile.write(folder / "b.wav", np.stack([noise(2, 1), noise(2, 2)], 1), 16000, "FLOAT")
    age(folder)
    return folder


def test_each_field_reaches_the_index_and_a_pack(folder, tmp_path):
    def utterances(top):
        extra = {"Language": "en", "weight": np.float32(0.5), "noisy": True}
        yield Utterance("z 1", top / "a.wav", " e\u0301  x", speaker="ann", extra=extra)
        extra |= {"Language": None, "weight": 2, "noisy": np.False_}
        yield Utterance("b", f"{top}/b.wav", start=0.5, end=1, channel=1, subset="two", extra=extra)

    index = build(listing(utterances), folder)
    write_pack(index, tmp_path / "pack")
    packed = Corpus.Params(path=str(tmp_path / "pack")).Instantiate().build_index(DataOptions(""))

    for each in (index, packed):
        assert (list(each.ids), list(each.texts)) == (["b", "z_1"], ["", "\u00e9 x"])
        assert (list(each.speakers), list(each.subsets)) == (["", "ann"], ["two", "Own"])
        assert {name: list(each.extra(name)) for name in each.extra_names()} == {
            "language": ["", "en"],
            "weight": ["2", "0.5"],
            "noisy": ["false", "true"],
        }
        assert each.bad_rows() == {0: "it has no transcript"}
        samples = _audio.read(_audio.Clip.of(each, 0))
        np.testing.assert_allclose(samples, noise(2, 2)[8000:16000], atol=2e-7)


def test_the_listing_is_never_stale_and_audio_is_measured_once(folder, monkeypatch):
    measured, measure, texts = [], _audio.measure, ["old"]
    monkeypatch.setattr(_audio, "measure", lambda path: measured.append(path) or measure(path))
    p = listing(lambda top: [dataclasses.replace(u, text=texts[0]) for u in every_file(top)])
    assert list(build(p, folder).texts) == ["old", "old"]
    texts[0] = "new"
    assert list(build(p, folder).texts) == ["new", "new"]
    assert build(p.Copy().Set(split="dev"), folder).seconds.tolist() == [1, 2]
    assert len(measured) == 2

    soundfile.write(folder / "a.wav", noise(3), 16000)
    assert build(p, folder).seconds.tolist() == [3, 2]
    assert measured[2:] == [str(folder / "a.wav")]


def test_an_impossible_value_costs_only_its_row(folder):
    rows = {
        "": {},
        "No such file": {"audio": folder / "absent.wav"},
        "passes the end": {"end": 9},
        "not both numbers": {"start": math.nan},
        "not a number from 0 up": {"channel": -2},
        "none is numbered 1": {"channel": 1},
        "not valid Unicode": {"text": "\ud800"},
        "surrogates not allowed": {"speaker": "\ud800"},
        "path is not valid": {"audio": "a\0"},
        "used twice": {"id": "0"},
    }
    fine = Utterance("", folder / "a.wav", "x")
    listed = [dataclasses.replace(fine, **{"id": str(n)} | v) for n, v in enumerate(rows.values())]
    problems = build(listing(lambda _: listed), folder).problems
    expected = ["", "used twice", *list(rows)[1:-1]]
    for problem, part in zip(problems, expected, strict=True):
        assert part in problem
        assert bool(part) == bool(problem)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda top: [Utterance(7, top)], "(?s)listing the utterances of Own.*id must be a string"),
        (lambda top: [Utterance("a", top, extra={"x": [1]})], r"has 'x': \[1\]"),
        (lambda top: (top / "absent").read_text(), "(?s)test_own_datasets.py.*FileNotFoundError"),
        (lambda top: [("a", top)], "must yield asrkit.corpus.Utterance objects"),
        (lambda top: None, "but gave None"),
        (lambda top: [], "lists no utterances"),
    ],
)
def test_a_mistake_in_a_listing_shows_only_the_users_frames(folder, function, message):
    with pytest.raises(UserError, match=message) as raised:
        build(listing(function), folder)
    assert "asrkit/corpus" not in str(raised.value)


def test_a_subclass_filters_and_relabels_a_built_in_dataset(tmp_path):
    class ShortAndLower(LibriSpeech):
        def build_index(self, data):
            index = super().build_index(data)
            short = index.take(index.seconds < 1.05)
            return short.with_texts(text.lower() for text in short.texts)

    class Parity(Fsdd):
        def list_utterances(self, data):
            for each in super().list_utterances(data):
                if each.speaker != "bob":
                    yield dataclasses.replace(each, text=["even", "odd"][int(each.text) % 2])

    write_subset(tmp_path / "train-a", some_utterances([1]))
    for name in ("3_ann_10", "3_ann_5", "4_ann_5", "4_ann_0", "4_bob_5"):
        soundfile.write(tmp_path / f"{name}.wav", noise(0.1), 8000)

    assert list(check_dataset(ShortAndLower.Params(), tmp_path).texts) == [
        "the cat sat",
        "a dog ran",
    ]
    parity = check_dataset(Parity.Params(), tmp_path)
    assert list(parity.ids) == ["3_ann_10", "3_ann_5", "4_ann_5"]
    assert list(parity.texts) == ["odd", "odd", "even"]
    assert list(build(Fsdd.Params(split="test"), tmp_path).subsets) == ["fsdd_test"]


def test_an_override_that_cannot_be_honoured_is_refused(folder):
    class Lists(LibriSpeech):
        def list_utterances(self, data):
            return []

    class Forgets(Corpus):
        def build_index(self, data):
            super().build_index(data)

    with pytest.raises(UserError, match=r"Lists\.list_utterances would never be called"):
        build(Lists.Params(), folder)
    with pytest.raises(UserError, match="must return an Index, but returned None"):
        build(Forgets.Params(), folder)


def test_a_mixture_takes_any_dataset_beside_paths(folder):
    manifest = str(write_lines(folder / "m.csv", ["path,text", "a.wav,y"]))
    p = Mixture.Params(weights={"own": 3, manifest: 1}, datasets={"own": listing(every_file)})
    mixture = build(Mixture.Params().FromText(p.ToText()), folder)
    assert list(mixture.subsets) == [manifest, "own", "own"]
    assert (list(mixture.texts), mixture.weights.tolist()) == (["y", "x", "x"], [1, 3, 3])

    for wrong, message in [
        (p.Copy().Set(weights={manifest: 1}), "own needs an entry in its weights"),
        (Mixture.Params(weights={"inner": 1}, datasets={"inner": p}), "within a Mixture"),
        (p.Copy().Set(datasets={"own": Fsdd.Params()}), "lacks its dataset own"),
    ]:
        with pytest.raises(UserError, match=message) as raised:
            build(wrong, folder)
        assert not isinstance(raised.value, NotPresent)


def test_check_dataset_finds_each_kind_of_fault(folder):
    def changed(**fields):
        return lambda top: [dataclasses.replace(u, **fields) for u in every_file(top)]

    def writes(top):
        (top / "notes.txt").touch()
        return every_file(top)

    count = itertools.count()
    assert len(check_dataset(listing(changed(text=None)), folder, needs_transcripts=False)) == 2
    for function, message in [
        (changed(text=None), "2 of 2 utterances cannot be used:\n  a: it has no transcript"),
        (lambda top: changed(extra={"n": next(count)})(top), "other rows the second time"),
        (writes, "writes in the data folder: .*notes.txt"),
        (lambda top: [Utterance(p.stem, p, "x") for p in top.glob("*.wav")], "raise NotPresent"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check_dataset(listing(function), folder)
