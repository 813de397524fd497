"""Transcripts take a model's case and punctuation, and keep their own words."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asrkit._decoding.restyling import Lacks, Restyler, share_out
from asrkit._text.normalization import normalize

BOTH, CASE, MARKS = Lacks(True, True), Lacks(True, False), Lacks(False, True)
NONE = Lacks(False, False)
HABITS = ["So I met Tom in May.", "Then I left, and Tom did too.", "The end."]


@pytest.mark.parametrize(
    ("text", "heard", "lacks", "expected"),
    [
        ("WELL IS IT MARY", "Well, is it Mary?", BOTH, "Well, is it Mary?"),
        ("WE CALL IT BEAR", "We call it Beer!", BOTH, "We call it bear!"),
        ("YES I SAW TOM GO", "Yes. Eye saw tum go.", BOTH, "Yes. I saw Tom go."),
        ("I SAW THE DOG", "I saw it. The dog.", BOTH, "I saw the dog."),
        ("WE GO ON AND ON", "We go on.", BOTH, "We go on and on."),
        ("ZERO THREE FIVE", "035, да?", BOTH, "Zero three five."),
        ("GO HOME", "Go home", BOTH, "Go home."),
        ("SO AS WE", "So, as we", BOTH, "So, as we"),
        ("TOM AND I", "", BOTH, "Tom and I."),
        ("no; ask nasa", "No, ask NASA.", CASE, "No; ask NASA"),
        ("ask McCoy now", "Ask Mccoy, now.", MARKS, "ask McCoy, now."),
        ("[NOISE] GO HOME", "Go home.", BOTH, "[NOISE] Go home."),
        ("TU VIENS", "Tu viens ?", BOTH, "Tu viens ?"),
        ("你好世界", "你好\uff0c世界。", MARKS, "你好\uff0c世界。"),
        ("", "Thank you.", BOTH, ""),
    ],
)
def test_a_transcript_takes_what_it_lacks(text, heard, lacks, expected):
    assert Restyler(HABITS, None).restyle(text, heard, lacks) == expected


def test_a_model_without_style_adds_none():
    assert Restyler(["so i met tom"], None).restyle("TOM LEFT", "tom lift", BOTH) == "tom left"


def test_capitals_are_lowered_by_the_languages_rules():
    assert (
        Restyler(HABITS, "tr").restyle("ILIK BİR IŞIK", "", BOTH)
        == "Il\u0131k bir \u0131\u015f\u0131k."
    )


_WORDS = st.lists(st.sampled_from(["a", "don't", "3.5", "U.S.", "-", "?", '"so"', "ß", "好", "b,"]))


@settings(max_examples=60)
@given(_WORDS, _WORDS)
def test_the_words_never_change(own, theirs):
    text, heard = " ".join(own).upper(), " ".join(theirs)
    assert normalize(Restyler([heard], None).restyle(text, heard, BOTH)) == normalize(text)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["IT'S A CAT", "A WELL-KNOWN DOG"], BOTH),
        (["it is, i think.", "yes"], CASE),
        (["Ask Tom", "yes"], MARKS),
        (["سلام، دنیا", "بله"], NONE),
        (["سلام دنیا [noise]"], MARKS),
    ],
)
def test_what_transcripts_lack(texts, expected):
    assert Lacks.of(texts) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BETTER GO HE SAID", BOTH),
        ("better go, he said.", CASE),
        ("Better go he said", NONE),
        ("I B M AND NASA", NONE),
        ("سلام به دنیای ما با wifi", NONE),
    ],
)
def test_what_one_transcript_among_styled_ones_lacks(text, expected):
    assert Lacks.of_stray(text) == expected


def test_a_windows_transcript_is_shared_out_as_whole_sentences():
    heard = "We left, then it rained. Did it? Oh yes."
    texts = ["WE LEFT", "THEN IT RAINED DID IT", "NOT HEARD AT ALL", "OH YES"]
    assert share_out(heard, texts, None) == ["We left.", "Then it rained. Did it?", "", "Oh yes."]
