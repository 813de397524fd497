"""Where subtitles break in text that has punctuation."""
# ruff: noqa: RUF001

import random

import pytest

from asrkit._text.output_formats import Place, Printer
from asrkit._text.subtitles import cues
from asrkit._text.transcripts import Transcript, Word


def timed(text, seconds=0.3):
    return [Word(x, n * seconds, (n + 1) * seconds, 1) for n, x in enumerate(text.split())]


@pytest.mark.parametrize(
    "expected",
    [
        "We went to see Mr. Smith and Dr. Jones.|They paid 3.5 dollars each.|So did J. K. Lee.",
        'She said, "Is it really you?"|"Is it really you?" he asked again.',
        "Yes. It is a short one.|And here is another.",
        "Мы пришли домой поздно.|Все уже спали крепко.",
        "Τι κάνεις εσύ εδώ;|Δεν ξέρω τι κάνω.",
        "Tu viens avec nous ?|« Je ne sais pas. »|- Alors reste donc ici !",
        "Er kam am 3. Oktober zurück.|Dann blieb er hier.",
        "यह एक वाक्य है।|यह दूसरा वाक्य है।",
        "When the rain had stopped at long last,|we went out of the house and down to the river.",
        "Yes.|The rest of this is one long sentence that has no comma and fills all of a cue up.",
    ],
)
def test_cues_end_at_sentences_and_then_at_clauses(expected):
    found = cues(timed(expected.replace("|", " ")), 100)
    texts = [text.replace("\n", " ") for _, _, text in found]
    assert texts == expected.split("|")


def test_a_sentences_last_word_is_not_left_alone():
    text = "this is one long sentence which has no comma at all and so has to be cut in some place."
    assert [len(x.split()) for _, _, x in cues(timed(text), 100)][1:] == [3]


def test_chinese_breaks_at_its_own_full_stop():
    found = cues(timed("我 们 走 吧。 你 也 来 吗？"), 100)
    assert [text for _, _, text in found] == ["我们走吧。", "你也来吗？"]


def test_a_line_ends_at_a_clause_if_it_can():
    ((_, _, text),) = cues(timed("If you like, we can all go down to the river today"), 100)
    assert text == "If you like,\nwe can all go down to the river today"


def test_cues_that_are_printed_early_are_those_of_the_whole():
    draw = random.Random(0)
    names = ["word"] * 30 + ["Word", "longer,", "end.", "Mr.", "?", "«", "»", "-", "a"]
    for _ in range(20):
        words = timed(" ".join(draw.choices(names, k=150)), draw.choice([0.2, 0.4, 0.6]))
        whole, early = [], []
        Printer("srt", whole.append).print("a", Transcript("", tuple(words)), 100)
        printer = Printer("srt", early.append)
        for word in words:
            printer.print_early([word], Place("a"))
        assert early
        printer.print("a", Transcript("", tuple(words)), 100)
        assert early == whole
