import json

import pytest


@pytest.fixture
def score(cli, tmp_path):
    def score(references, hypotheses, *flags, status=0):
        (tmp_path / "ref").write_text(references)
        (tmp_path / "hyp").write_text(hypotheses)
        return cli("score", tmp_path / "ref", tmp_path / "hyp", *flags, status=status)

    return score


def test_lines_pair_by_id_and_none_is_lost(score):
    result = score(
        "a one two\nb three\nc four five\nd\n", "d um\nz extra\nb three\na one too\n", "--json"
    )
    assert json.loads(result.out) == {
        "wer": 4 / 5,
        "cer": 12 / 21,
        "substitutions": 1,
        "deletions": 2,
        "insertions": 1,
        "words": 5,
        "utterances": 4,
        "missing": 1,
        "extra": 1,
    }
    assert "count as deletions: c" in result.err
    assert "not scored: z" in result.err


def test_normalize_ignores_case_and_punctuation_and_is_offered(score):
    assert "--normalize" in score("a Yes, sir.\n", "a yes sir\n").err
    assert score("a Yes, sir.\n", "a yes sir\n", "--normalize").out.startswith("WER 0.00%")


def test_the_plain_report(score):
    assert score("a caf\u00e9 x\n", "a\tcafe\u0301  y\r\n").out.startswith("WER 50.00% (1 sub")


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("a x\na y\n", "a x\n", "ref:2: the id a is used twice"),
        ("a x y\n", "x y\n", "--format=kaldi"),
        ("\n", "a x\n", "no `id text` lines"),
    ],
)
def test_files_that_cannot_be_paired_are_refused(score, references, hypotheses, message):
    assert message in score(references, hypotheses, status=2).err
