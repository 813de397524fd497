"""`asrkit lm`'s smoothing, pruning, limit of words and mixing, and the compiled form."""

import collections
import os
import random
import re
import tempfile

import kenlm
import numpy as np
import pytest

from asrkit._decoding import arpa_files
from asrkit._decoding.arpa_files import parse_arpa, read_arpa
from asrkit.ops import _ngram_estimation as ngram_estimation
from asrkit.ops._search import ArpaWriter
from support import kneser_ney
from support.arpa_files import kenlm_model, random_arpa, some_text


def listed(lines):
    """Returns each n-gram of an ARPA file, with its score and any back-off."""
    rows = (line.rstrip("\n").split("\t") for line in lines if "\t" in line)
    return {words: [float(score), *map(float, rest)] for score, words, *rest in rows}


def listed_by(model):
    return listed(b"".join(iter(ArpaWriter(model).next, b"")).decode().splitlines())


@pytest.fixture
def make(cli, tmp_path):
    def run(sentences, *flags, **more):
        for name, lines in {"text": sentences, **more}.items():
            (tmp_path / name).write_text("\n".join(lines))
        flags += tuple(f"--{name}={tmp_path / name}" for name in more)
        return cli("lm", tmp_path / "text", f"--out={tmp_path / 'lm'}", *flags).err

    return run


def assert_sums_to_one(path, sentences):
    model, state = kenlm_model(path), kenlm.State()
    words = set(read_arpa(path).words[1:]) - {"<s>"}
    for sentence in sentences:
        model.BeginSentenceWrite(state)
        for word in sentence.split():
            total = sum(10 ** model.BaseScore(state, each, kenlm.State()) for each in words)
            assert total == pytest.approx(1, abs=1e-4)
            model.BaseScore(state, word, state := kenlm.State())


@pytest.mark.parametrize(
    ("count", "order", "part"), [(1, 6, 1), (900, 1, 9), (900, 2, 10**6), (900, 4, 50), (99, 6, 7)]
)
def test_a_model_is_the_references_in_parts_of_any_size(monkeypatch, count, order, part):
    monkeypatch.setattr(ngram_estimation, "PART_SIZE", part)
    text = [*some_text(count - 1, order), "w1 <unk> é"]
    found = listed_by(ngram_estimation.estimate(text, [0] * order))
    expected = listed(kneser_ney.arpa_lines(kneser_ney.estimate(map(str.split, text), order)))
    assert found.keys() == expected.keys()
    for words, scores in expected.items():
        assert found[words] == pytest.approx(scores, abs=2e-6), words


def test_pruning_keeps_the_frequent_ngrams_and_all_the_probability(make, tmp_path):
    make(text := some_text(800, 0), "--order=4", "--prune=0,1,2")
    ended = [["<s>", *each.split(), "</s>"] for each in text]
    counts = collections.Counter(
        " ".join(x[at : at + n]) for x in ended for n in range(1, 5) for at in range(len(x) - n + 1)
    )
    kept = {words for words, count in counts.items() if count > min(words.count(" "), 2)}
    assert listed((tmp_path / "lm").read_text().splitlines()).keys() == kept | {"<unk>"}
    assert_sums_to_one(tmp_path / "lm", text[:3] + some_text(5, 1))


def test_words_beyond_the_limit_count_as_unknown():
    text = ["a a a b b c", "d a b e c"]
    limited = ngram_estimation.estimate(text, [0, 0, 0], 3)
    by_hand = ngram_estimation.estimate([re.sub("[de]", "<unk>", x) for x in text], [0, 0, 0])
    assert listed_by(limited) == listed_by(by_hand)
    with_domain = ngram_estimation.estimate(text, [0, 0], 3, ["e f"], ["a"])
    assert set(with_domain.words[4:]) == {"a", "e", "f"}


def test_a_mixture_interpolates_with_the_share_that_suits_held_out_text(make, tmp_path):
    def shifted(count, seed):
        return [re.sub(r"\d+", lambda x: str(int(x[0]) + 7), s) for s in some_text(count, seed)]

    general, domain, dev = some_text(900, 0), shifted(150, 1), shifted(70, 2) + some_text(30, 3)
    words = sorted({word for each in general + domain for word in each.split()})
    general, domain = [*general, " ".join(words)], [*domain, " ".join(words)]
    log = make(general, domain=domain, dev=dev)
    share = float(re.search(r"a share of (\S+)\. ", log)[1])
    assert 0.55 < share < 0.85
    parts = [ngram_estimation.estimate(each, [0, 0, 0]) for each in (general, domain)]
    mixed = read_arpa(tmp_path / "lm")
    assert listed_by(mixed).keys() == listed_by(parts[0]).keys() | listed_by(parts[1]).keys()

    def probabilities(text):
        return (10 ** ngram_estimation.log_probabilities(each, text) for each in (mixed, *parts))

    found, first, second = probabilities(general[:50] + domain[:50])
    np.testing.assert_allclose(found, (1 - share) * first + share * second, rtol=1e-4)
    best, *alone = (np.log(each).mean() for each in probabilities(dev))
    assert best > max(alone)
    assert f"has a perplexity of {np.exp(-best):.1f}" in log
    assert_sums_to_one(tmp_path / "lm", dev[::15])
    assert "On 16 held-out sentences" in make(general, "--prune=0,1", domain=domain)
    assert_sums_to_one(tmp_path / "lm", dev[::15])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--prune=1", "The first is always 0"),
        ("--prune=0,2,1", "below the one before"),
        ("--prune=0 0 1 1", "has 4 counts, but --order is 3"),
        ("--max_words=0", "a number of words"),
        ("--domain={}/text", "--domain has 1 sentences"),
        ("--domain={}/empty", "no words in"),
        ("--dev={}/empty", "no words in"),
    ],
)
def test_a_wrong_flag_is_named(cli, tmp_path, flag, message):
    (tmp_path / "text").write_text("a b\n"), (tmp_path / "empty").write_text(" \n")
    assert message in cli("lm", tmp_path / "text", "--out=-", flag.format(tmp_path), status=2).err


def test_a_full_scratch_disk_is_named(cli, tmp_path, monkeypatch):
    (tmp_path / "text").write_text("a b\n")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: SIM115
    assert (
        "No space left on device. TMPDIR" in cli("lm", tmp_path / "text", "--out=-", status=1).err
    )


def test_an_unsigned_model_of_the_first_release_is_replaced_by_its_equal(make, tmp_path):
    orders = kneser_ney.estimate(map(str.split, text := some_text(50, 0)), 3)
    (tmp_path / "lm").write_text("".join(kneser_ney.arpa_lines(orders)))
    make(text)
    assert (tmp_path / "lm").read_text().startswith(arpa_files.SIGNATURE)


def test_the_compiled_form_is_used_until_the_file_changes_or_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(arpa_files, "_LEAST_COMPILED_BYTES", 0)
    parsed, words = [], ["a", "é", "東"]
    monkeypatch.setattr(arpa_files, "parse_arpa", lambda x: parsed.append(x) or parse_arpa(x))
    sentence = random.Random(0).choices([*words, "other"], k=200)

    def parsings():
        model, expected = read_arpa(path), parse_arpa(path)
        assert (model.words, model.scores(sentence)) == (expected.words, expected.scores(sentence))
        return len(parsed)

    path = random_arpa(tmp_path / "lm", words, 4, 0, unknown=False)
    assert (parsings(), parsings()) == (1, 1)
    random_arpa(path, words, 4, 1)
    assert (parsings(), parsings()) == (2, 2)
    (compiled,) = (tmp_path / "cache/lm").iterdir()
    for number, size in enumerate([0, 13, compiled.stat().st_size - 8]):
        os.truncate(compiled, size)
        assert (parsings(), parsings()) == (3 + number,) * 2
    monkeypatch.setenv("ASRKIT_CACHE", str(path))  # No folder can be made there.
    assert (parsings(), parsings()) == (6, 7)
