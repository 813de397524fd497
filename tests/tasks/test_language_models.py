"""ARPA files: reading them as KenLM does, refusing broken ones, and making them."""

import bz2
import gzip
import lzma
import os
import random

import hypothesis
import kenlm
import numpy as np
import pytest
from hypothesis import strategies

from asrkit import UserError
from asrkit._base.file_io import as_path
from asrkit._decoding.arpa_files import read_arpa
from asrkit.ops._search import ArpaReader
from support import kneser_ney
from support.arpa_files import kenlm_model, random_arpa, some_text

WORDS = ["the", "café", "東", "x-1", "007"]
SOUND = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-1\t</s>
-99\t<s>\t-0.5
-0.7\ta\t-0.25
-0.8\tb

\\2-grams:
-0.1\t<s> a
-0.2\ta b

\\end\\
"""


@pytest.mark.parametrize(("order", "unknown"), [(2, True), (3, False), (5, True)])
def test_every_words_score_is_kenlms(tmp_path, order, unknown):
    path = random_arpa(tmp_path / "lm.arpa", WORDS, order, seed=order, unknown=unknown)
    ours, theirs, draw = read_arpa(path), kenlm_model(path), random.Random(0)
    lengths = set()
    for _ in range(500):
        words = draw.choices([*WORDS * 3, "unheard"], k=draw.randrange(12))
        scores, matched, _ = zip(*theirs.full_scores(" ".join(words)), strict=True)
        np.testing.assert_allclose(ours.scores(words), scores, atol=1e-4)
        lengths.update(matched)
    assert lengths == set(range(1, order + 1))


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(SOUND.encode()),
        SOUND.replace("\n", "\r\n").encode("utf-8-sig"),
        SOUND.encode("utf-16"),
        ("Made by another tool.\n" + SOUND.replace("\t", " ").replace("1=", " 1=   ")).encode()[
            :-1
        ],
    ],
)
def test_other_tools_ways_of_writing_are_read(tmp_path, content):
    (tmp_path / "lm").write_bytes(content)
    assert read_arpa(tmp_path / "lm").scores(["a", "a"]) == pytest.approx([-0.1, -0.95, -1.25])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SOUND, "", ":1: there is no line"),
        (SOUND, "mmap lm http\0", ":1: this is KenLM's binary"),
        ("ngram 2=2", "ngram 3=2", ":3: expected 'ngram 2=COUNT'"),
        ("ngram 1=4", "ngram 1=-4", ":2: expected 'ngram 1=COUNT'"),
        ("ngram 1=4", "ngram 1=99999999999999", ":11: the header promises"),
        ("ngram 2=2", "ngram 2=1", ":15: the header promises 1 2-grams, but there are 2"),
        ("-0.7\t", "-0,7\t", ":8: '-0,7' is not a log probability"),
        ("-0.7\t", "nan\t", ":8: 'nan' is not"),
        ("-0.7\t", "0.7\t", ":8: a log probability cannot be above 0"),
        ("-0.25", "inf", ":8: 'inf' is not"),
        ("-0.8\tb", "-0.8\t\0", ":9: this is not UTF-8"),
        ("</s>", "end", ":11: the 1-grams must include"),
        ("\\2-grams:", "\\3-grams:", ":11: expected \\2-grams:"),
        ("a b", "a", ":13: a 2-gram needs"),
        ("a b", "a é", ":13: 'é' is not among the 1-grams"),
        ("a b", "a" * 2**21, ":13: the line is over"),
        ("\\end\\\n", "", ":14: the file stops before"),
        ("\\end\\\n", "\\end\\\nmore", ":16: there is more text"),
    ],
    ids=lambda value: value[:16],
)
def test_a_fault_is_named_with_its_line(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(SOUND.replace(old, new))
    with pytest.raises(UserError) as fault:
        read_arpa(tmp_path / "lm")
    assert str(fault.value).startswith(f"{tmp_path / 'lm'}{message}")


@hypothesis.given(
    strategies.integers(0, len(SOUND)),
    strategies.integers(0, 30),
    strategies.text("ab<s>/\\-=12e. \t\né", max_size=8),
)
def test_any_edit_is_read_or_refused_however_the_text_is_cut(at, size, new):
    def outcome(pieces):
        reader = ArpaReader()
        try:
            for piece in pieces:
                reader.read(piece)
            return reader.finish().scores(["a", "b", "c"])
        except ValueError as fault:
            return int(str(fault).partition(":")[0])

    text = SOUND[:at] + new + SOUND[at + size :]
    assert outcome([text]) == outcome(text)


@pytest.mark.parametrize(("sentences", "order"), [(3, 4), (800, 3)])
def test_a_made_model_loads_in_kenlm_and_each_context_adds_up_to_one(
    cli, tmp_path, sentences, order
):
    (tmp_path / "text.txt").write_text("\n".join(some_text(sentences, 0)))
    cli("lm", tmp_path / "text.txt", f"--out={tmp_path}/lm.arpa.gz", f"--order={order}")
    (tmp_path / "lm.arpa").write_bytes(gzip.decompress((tmp_path / "lm.arpa.gz").read_bytes()))
    model, state = kenlm_model(tmp_path / "lm.arpa"), kenlm.State()
    words = set(read_arpa(tmp_path / "lm.arpa.gz").words[1:]) - {"<s>"}
    for sentence in some_text(3, 0) + some_text(5, 1):
        model.BeginSentenceWrite(state)
        for word in sentence.split():
            total = sum(10 ** model.BaseScore(state, each, kenlm.State()) for each in words)
            assert total == pytest.approx(1, abs=1e-4)
            model.BaseScore(state, word, state := kenlm.State())


def test_a_word_that_follows_only_one_other_is_unlikely_elsewhere():
    sentences = [["san", "francisco"]] * 9 + [[each, "glasses"] for each in ("my", "her", "two")]
    unigrams, bigrams = kneser_ney.estimate(sentences, 2)
    assert unigrams["francisco",][0] < unigrams["glasses",][0]
    # Worked by hand: 10 kinds of bigram end in 8 kinds of word, <unk> included.
    floor = (5 * 0.5 + 1.0 + 1.5) / 10 / 8
    assert unigrams["francisco",][0] == pytest.approx(0.5 / 10 + floor)
    assert bigrams["san", "francisco"][0] == pytest.approx((7.5 + 1.5 * (0.05 + floor)) / 9)


def test_making_a_model_loses_no_file_and_needs_words(cli, tmp_path):
    text, out = tmp_path / "text.txt", tmp_path / "lm.arpa"
    text.write_text("\n<s> </s>\n")
    assert "no words" in cli("lm", text, f"--out={out}", status=2).err
    text.write_text("Hello, 東京!\n")
    assert "not an ARPA file" in cli("lm", text, f"--out={text}", status=2).err
    for _ in range(2):
        cli("lm", text, f"--out={out}", "--normalize")
    assert set(read_arpa(out).words[1:]) == {"<s>", "</s>", "<unk>", "hello", "東", "京"}


@pytest.mark.parametrize(
    ("order", "after", "line"),
    [(1, "\tb\n", "-0.3\t</s>"), (1, "\tb\n", "-0.3\ta\t-1"), (2, "a b\n", "-0.9\t<s> a")],
)
def test_of_an_ngram_that_is_listed_twice_the_first_counts_as_in_kenlm(
    tmp_path, caplog, order, after, line
):
    count = {1: 4, 2: 2}[order]
    text = SOUND.replace(f"{order}={count}", f"{order}={count + 1}")
    (path := tmp_path / "lm.arpa").write_text(text.replace(after, f"{after}{line}\n"))
    expected = [score for score, _, _ in kenlm_model(path).full_scores("a a b")]
    assert read_arpa(path).scores(["a", "a", "b"]) == pytest.approx(expected)
    assert "listed twice" in caplog.text


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_a_model_that_is_packed_another_way_is_named(tmp_path, packer):
    (path := tmp_path / "lm.arpa").write_bytes(packer.compress(SOUND.encode()))
    with pytest.raises(UserError, match="bzip2 or xz"):
        read_arpa(path)


def test_another_tools_model_is_not_replaced(cli, tmp_path):
    (tmp_path / "text.txt").write_text("a b\n")
    (out := tmp_path / "lm.arpa").write_text(SOUND)
    assert "Delete it" in cli("lm", tmp_path / "text.txt", f"--out={out}", status=2).err
    assert out.read_text() == SOUND


def test_a_model_without_the_signature_is_replaced_only_by_itself(cli, tmp_path):
    (text := tmp_path / "text.txt").write_text("a b\n")
    cli("lm", text, f"--out={(out := tmp_path / 'lm.arpa')}")
    signed = out.read_text()
    out.write_text(unsigned := signed.partition("\n")[2])
    cli("lm", text, f"--out={out}", "--order=2", status=2)
    assert out.read_text() == unsigned
    cli("lm", text, f"--out={out}")
    assert out.read_text() == signed
    assert cli("lm", text, "--out=-").out == unsigned


@pytest.mark.parametrize("space", ["", " "])
def test_thai_is_divided_only_if_its_writer_has_not_done_so(cli, tmp_path, space):
    he, go, market = "\u0e40\u0e02\u0e32", "\u0e44\u0e1b", "\u0e15\u0e25\u0e32\u0e14"
    (text := tmp_path / "text.txt").write_text(f"{he}{space}{go}{market}\n")
    cli("lm", text, f"--out={tmp_path / 'lm.arpa'}")
    words = set(read_arpa(tmp_path / "lm.arpa").words[1:]) - {"<s>", "</s>", "<unk>"}
    assert words == ({he, go + market} if space else {he, go, market})


def test_a_model_goes_from_a_pipe_to_a_pipe_in_its_languages_words(cli, tmp_path):
    (text, to_text), (model, to_model) = os.pipe(), os.pipe()
    os.write(to_text, "ILIK [door slams] \u0e19\u0e49\u0e33 \u0e0a\u0e32.\n".encode())
    os.close(to_text)
    cli("lm", f"/dev/fd/{text}", f"--out=/dev/fd/{to_model}", "--normalize", "--language=tr")
    os.close(to_model)
    words = read_arpa(as_path(f"/dev/fd/{model}")).words[1:]
    os.close(text), os.close(model)
    expected = {"\u0131l\u0131k", "\u0e19\u0e49\u0e33", "\u0e0a\u0e32"}
    assert set(words) == expected | {"<s>", "</s>", "<unk>"}
