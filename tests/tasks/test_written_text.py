"""Alignment and hotwords with text as people write it, on a model whose output is given."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit._text.letter_case import upper
from asrkit.core import Padded
from asrkit.tasks.asr import AsrTask, CtcHead, Search
from support import kneser_ney
from support.tiny_tasks import Extractor, Spelled, Unchanged

_FRAMES = 3  # For each character that is said.


class Capitals(Spelled):
    """An alphabet such as that of a wav2vec2 checkpoint."""

    def __init__(self, letters="ABCDEFGHIJKLMNOPQRSTUVWXYZ' ", language=None):
        super().__init__(*(each.encode() for each in letters))
        self.language = language

    def normalize(self, text):
        return upper(text, self.language)


class GivenLogits(CtcHead):
    def ctc_logits(self, encoded):
        return encoded


class QuietSpaces(Extractor):
    def loudness(self, features):
        return 100 * features[:, 1]


def aligned(said, text, vocabulary=None):
    """Aligns a text to a model that is sure of `said`, and surer still that no blank will do."""
    vocabulary = vocabulary or Capitals()
    ids, size = vocabulary.encode(said), len(vocabulary.tokens)
    logits = np.zeros([_FRAMES * len(ids), size], np.float32)
    logits[:, 0] = 15
    logits[_FRAMES * np.arange(len(ids)), 0] = -15
    logits[_FRAMES * np.arange(len(ids)), ids] = 15
    logits[:, 1] = np.repeat([-(each == " ") for each in said], _FRAMES)
    p = AsrTask.Params(encoder=Unchanged.Params(), heads={"h": GivenLogits.Params()})
    transcriber = p.Instantiate(size, size).make_transcriber(vocabulary, QuietSpaces(size), 1)
    (found,) = transcriber.align(Padded(tf.constant([logits]), [len(logits)]), [text])
    times = [0, *(t for word in found.words for t in (word.start, word.end)), len(logits) / 100]
    assert times == sorted(times)
    assert all(word.start < word.end for word in found.words)
    return found.words


@pytest.mark.parametrize(
    ("language", "pairs"),
    [
        (
            None,
            {
                "\u201cWell,": "WELL",
                "it\u2019s": "IT'S",
                "'half-past'": "HALF PAST",
                "six.\u201d": "SIX",
            },
        ),
        (None, {"In": "IN", "1984,": "NINETEEN EIGHTY FOUR", "1500": "ONE THOUSAND FIVE HUNDRED"}),
        (None, {"305": "THREE OH FIVE", "12": "ONE TWO", "2nd": "SECOND", "12.": "TWELVE"}),
        (None, {"$5": "FIVE DOLLARS", "&": "AND", "20%": "TWENTY PERCENT", "off": "OFF"}),
        (None, {"#7": "SEVEN", "\u266aso\u266a": "SO", ">>no": "NO", "~5": "FIVE"}),
        (None, {"Dr.": "DOCTOR", "Zo\u00eb": "ZOE", "at": "AT", "BBC": "B B C"}),
        (
            None,
            {"[slam]": "", "So": "SO", "\u2014": "", "\u266a": "", "no": "NO", "<cough>": ""},
        ),
        ("de", {"Stra\u00dfe": "STRASSE", "21,": "EINUNDZWANZIG"}),
    ],
)
def test_the_users_words_come_back_where_they_were_said(language, pairs):
    said = " ".join(filter(None, pairs.values())) + " "  # wav2vec2 ends with a space.
    words = aligned(said, " ".join(pairs), Capitals(language=language))
    assert [word.word for word in words] == list(pairs)
    assert min(word.confidence for word in words) > 0.99
    start = 0
    for word, own in zip(words, pairs.values(), strict=True):
        if own:
            expected = np.array([start, start + len(own)]) * _FRAMES / 100
            assert [word.start, word.end] == pytest.approx(expected, abs=0.031)
            start += len(own) + 1


@pytest.mark.parametrize("wrong", ["47", "bird", "\u043a\u043e\u0442"])
def test_a_wrong_or_unspellable_word_is_doubted_and_its_neighbours_are_not(wrong):
    words = aligned("MY TWENTY EIGHT SLEEPS ", f"My {wrong} sleeps.")
    assert [round(word.confidence, 2) for word in words] == [1, 0, 1]
    assert words[2].start == pytest.approx(0.48, abs=0.031)


def test_brackets_hold_a_note_or_words_that_were_said():
    words = aligned("IN THE      END ", "in [the] [door slams] end")
    assert [word.word for word in words] == ["in", "[the]", "[door", "slams]", "end"]
    assert [word.end for word in words[1:4]] == pytest.approx([0.18, 0.27, 0.36], abs=0.011)


def test_chinese_keeps_its_punctuation_and_reads_its_numbers():
    said = "\u597d\u4e8c\u5341\u4e2aOK"
    words = aligned(said, "\u300c\u597d\uff0c20\u4e2a\u300d ok", Capitals(said, "zh"))
    assert [word.word for word in words] == ["\u300c\u597d\uff0c", "20", "\u4e2a\u300d", "ok"]
    assert min(word.confidence for word in words) > 0.99


def fusion_with(tmp_path, vocabulary, hotwords):
    (tmp_path / "hot.txt").write_text("\n".join(hotwords))
    return Search.Params(hotwords=str(tmp_path / "hot.txt")).Instantiate(vocabulary, False).fusion


def test_hotwords_that_cannot_be_spelled_get_one_warning(tmp_path, caplog):
    vocabulary = Capitals()
    fusion = fusion_with(
        tmp_path, vocabulary, ["O\u2019Neil-Ray,", *(f"\u044f{n}" for n in range(2000))]
    )
    assert len(caplog.records) == 1
    assert "2,000 of its 2,001 hotwords" in caplog.text
    assert fusion.score(vocabulary.encode("O'NEIL RAY")) == pytest.approx(10)


def test_a_thai_hotword_counts_with_or_without_spaces_around_it(tmp_path):
    hot, other = "\u0e15\u0e25\u0e32\u0e14", "\u0e44\u0e1b"
    vocabulary = Capitals(f"{hot}{other}AB ")
    fusion = fusion_with(tmp_path, vocabulary, [hot, "A"])
    texts = [f"{other} {hot}", other + hot + other, other + hot[:3], "AB"]
    assert [fusion.score(vocabulary.encode(x)) for x in texts] == pytest.approx(
        [4, 4, 0, 0], abs=1e-5
    )


@pytest.mark.parametrize(("typed", "written"), [("", " "), (" ", ""), ("", "")])
def test_a_thai_hotword_counts_however_the_model_spaces_it(tmp_path, typed, written):
    words = ["\u0e44\u0e1b", "\u0e15\u0e25\u0e32\u0e14"]
    vocabulary = Capitals(written.join(words))
    fusion = fusion_with(tmp_path, vocabulary, [typed.join(words)])
    assert fusion.score(vocabulary.encode(written.join(words))) == pytest.approx(6)


@pytest.mark.parametrize(
    ("in_model", "in_lm", "warning"),
    [(" ", " ", None), ("", " ", "no spaces"), (" ", "", "phrases")],
)
def test_a_thai_language_model_that_cannot_work_is_named(
    tmp_path, caplog, in_model, in_lm, warning
):
    words = ["\u0e40\u0e02\u0e32", "\u0e44\u0e1b", "\u0e15\u0e25\u0e32\u0e14"]
    orders = kneser_ney.estimate([in_lm.join(words).split()], 2)
    (path := tmp_path / "lm.arpa").write_text("".join(kneser_ney.arpa_lines(orders)))
    Search.Params(lm=str(path)).Instantiate(Capitals("".join(words) + in_model), False)
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize("line", ["new york,3", "new york;3", "new york:3", "oslo, rome, bern"])
def test_a_hotword_line_that_looks_like_cells_is_pointed_out(tmp_path, caplog, line):
    fusion_with(tmp_path, Capitals(), ["rome :2", line])
    assert f"hot.txt:2: {line!r} is taken as one phrase" in caplog.text


def test_a_number_is_not_judged_while_its_neighbour_is_misread():
    words = aligned("SIX ZERO ZERO ONE THOUSAND ", "6, 0, 0, 1000")
    assert min(word.confidence for word in words) > 0.99
