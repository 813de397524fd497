"""The logic of label, segment and audit, on timed words that no model had to hear."""

import itertools
import random
import textwrap

import pytest

from asrkit._decoding.preparing import cutting
from asrkit._decoding.preparing.comparison import compare
from asrkit._decoding.preparing.listening import judge_in_clip
from asrkit._decoding.preparing.segmenting import segment
from asrkit._decoding.preparing.suspicion import LIKELY_WRONG
from asrkit._text.loose_text import text_of, words_in
from asrkit._text.transcripts import Word
from asrkit._text.writing_systems import untagged_word_spans
from support import spoiling

DIGITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
LATIN = ["".join(each) for each in itertools.product("bdgklmnprst", "aeiou", "nrls", ["", "ed"])]
HAN = [chr(0x4E00 + 7 * number) for number in range(400)]


def split(text):
    return [text[start:end] for start, end in untagged_word_spans(text)]


def sentences(count, vocabulary=LATIN, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.choices(vocabulary, k=chance.randint(8, 20))) for _ in range(count)]


def spoken(texts, pause=0.6):
    """Returns words of 0.3 s that follow closely, with a pause after each text."""
    words, now = [], 0.5
    for text in texts:
        for word in split(text):
            words.append(Word(word, round(now, 3), round(now + 0.3, 3), 0.9))
            now += 0.33
        now += pause
    return words


def read(text):
    return words_in(enumerate(text.splitlines(), 1))


def segmented(text, hyp, language=None, scorer=None):
    def judge(ref, differences):
        return judge_in_clip(scorer, hyp, language, ref, differences)

    return segment(read(text), hyp, hyp[-1].end + 1, 15, language, judge)


def differences(ref, hyp, language=None):
    ref, hyp = split(ref), split(hyp)
    blocks = compare(ref, hyp, language)
    assert [word for block in blocks for word in ref[block.ref]] == ref
    assert [word for block in blocks for word in hyp[block.hyp]] == hyp
    return [(" ".join(ref[x.ref]), " ".join(hyp[x.hyp])) for x in blocks if x.distance]


@pytest.mark.parametrize(
    ("one", "other", "language"),
    [
        ("“Well — it's to-day!” [cough]", "WELL ITS TODAY", None),
        ("in 1984 and 2005", "in nineteen eighty-four and two thousand and five", None),
        ("Mr. Grey of St. Ives", "MISTER GRAY OF SAINT IVES", "en"),
        (
            "it cost $2 million, or 5% more",
            "it cost two million dollars or five percent more",
            None,
        ),
        ("Henry VIII rode 3 km", "henry the eighth rode three kilometres", "en"),
        ("am 3. Mai z.B. um 25 €", "am dritte Mai zum Beispiel um fünfundzwanzig Euro", "de"),
        ("他有25本书。", "他有二十五本书", "zh"),
        ("ฉันชอบกินข้าว", "ฉัน ชอบกิน ข้าว", "th"),
        ("كِتَاب", "کتاب", "fa"),
        ("ISPARTA İLİ", "ısparta ili", "tr"),  # noqa: RUF001
    ],
)
def test_two_ways_to_write_the_same_speech_do_not_differ(one, other, language):
    assert differences(one, other, language) == differences(other, one, language) == []


def test_other_words_and_numbers_differ():
    assert differences(
        "I saw 25 cats. Then (soon) we left", "i saw thirty carpets then we left now"
    ) == [
        ("25 cats.", "thirty carpets"),
        ("(soon)", ""),
        ("", "now"),
    ]
    assert differences("我喜欢猫", "我喜欢狗") == [("猫", "狗")]
    assert differences("", "a b") == [("", "a b")]
    assert differences("—", "") == differences("", "") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("an exam-\nple of it", "an example of it"),
        ("an exam-\n\n 17\n\nple of it", "an example 17 of it"),
        ("a well-\nknown, well-known man", "a well-known, well-known man"),
        ("Anglo-\nSaxon hy\u00adphen\u00ad\nation", "Anglo-Saxon hyphenation"),
        ("« Quoi ? » dit-il [3]\n\n* * *\n\n♪ la", "« Quoi ? » dit-il la"),
        ("今天天\n气很好。\nOK", "今天天气很好。 OK"),
        ("ฉันชอบกินข้าว มาก", "ฉันชอบกินข้าว มาก"),
        ("\n\n", ""),
    ],
)
def test_a_text_is_read_as_its_author_spelled_it(text, expected):
    assert text_of(read(text)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_cuts_keep_every_word_whole_and_once(seed):
    chance = random.Random(seed)
    words = spoken(sentences(20, seed=seed), pause=chance.choice([0, 0.2, 3]))
    most, seconds = chance.choice([1, 4, 20]), words[-1].end + 0.1
    spans = cutting.choose_spans(cutting.pieces_of(words), seconds, most, cutting.KEEP_ALL)
    inside = [[x for x in words if x.end > start and x.start < end] for _, start, end in spans]
    assert inside == [words[each.pieces] for each in spans]
    assert list(itertools.chain(*inside)) == words
    for own, start, end in spans:
        assert 0 <= start <= words[own][0].start < words[own][-1].end <= end <= seconds
        assert end - start <= most


@pytest.mark.parametrize(("pause", "stop"), [(0.5, ""), (0, ".")])
def test_cuts_are_at_pauses_or_at_the_ends_of_sentences(pause, stop):
    texts = [each.capitalize() + stop for each in sentences(30)]
    words = spoken(texts, pause)
    spans = cutting.choose_spans(cutting.pieces_of(words), 1000, 20, cutting.KEEP_ALL)
    ends = set(itertools.accumulate(len(each.split()) for each in texts))
    assert len(spans) > 6
    assert {each.pieces.stop for each in spans} <= ends


@pytest.mark.parametrize("vocabulary", [LATIN, DIGITS, HAN], ids=["latin", "digits", "han"])
def test_a_chapter_is_found_in_a_book_without_what_only_one_side_has(vocabulary):
    said, others = sentences(60, vocabulary), sentences(600, vocabulary, seed=1)
    paragraphs, lost = spoiling.loosened(said, others[:100], random.Random(0))
    book = textwrap.fill(" ".join([*others[100:400], *paragraphs, *others[400:]]))
    hyp = spoken(said)
    has_text = [at not in lost for at, text in enumerate(said) for _ in text.split()]
    found = segmented(book, hyp)

    truth = [(x.word, x.start, x.end, flag) for x, flag in zip(hyp, has_text, strict=True)]
    segments = [(x.start, x.end, " ".join(split(x.text))) for x in found.segments]
    recovered, recoverable, wrong, _ = spoiling.measure(segments, truth)
    assert recovered > 0.95 * recoverable
    assert wrong == 0
    unwritten = {at for each in found.unwritten for at in range(each.start, each.stop)}
    assert len(unwritten ^ {at for at, flag in enumerate(has_text) if not flag}) < 8
    assert found.unspoken[0].start == 0
    assert found.unspoken[-1].stop == len(read(book))
    assert segmented(textwrap.fill(" ".join(others[100:])), hyp) is None
    assert segmented(" ".join(others[:50]), hyp) is None


def test_passages_may_be_spoken_out_of_order_or_twice():
    texts = sentences(30)
    said = [*texts[20:], *texts[:8], *texts[6:20], *texts[20:]]
    found = segmented("\n".join(texts), spoken(said))
    assert " ".join(each.text for each in found.segments) == " ".join(said)
    assert found.unspoken == found.unwritten == []


def test_minutes_lose_their_names_and_notes_and_keep_their_spelling():
    minutes = (
        "MINUTES OF THE BOARD\n\n00:01 THE CHAIR: Dr. Grey asked for $25 (Laughter) in 1984, and\n"
        "\n7\n\nnobody ob-\njected to it.\nMS. O'NEIL: The treasurer was against the whole idea.\n"
        "Q: She said: let us vote on it now, before the others leave."
    )
    said = [
        "doctor gray asked for twenty five dollars in nineteen eighty four "
        "and nobody objected to it",
        "honestly no way would I ever sign that",
        "she said let us vote on it now before the others leave",
    ]
    hyp = spoken(said)
    found = segmented(minutes, hyp)
    assert [each.text for each in found.segments] == [
        "Dr. Grey asked for $25 in 1984, and nobody objected to it.",
        "She said: let us vote on it now, before the others leave.",
    ]
    assert [text_of(read(minutes)[each]) for each in found.unspoken] == [
        "MINUTES OF THE BOARD",
        "The treasurer was against the whole idea.",
    ]
    assert [" ".join(x.word for x in hyp[each]) for each in found.unwritten] == said[1:2]


def test_the_models_evidence_tells_a_mishearing_from_a_wrong_word():
    texts = sentences(4)
    written = [texts[0], "misheard", texts[1], texts[2], "wrong", texts[3]]
    hyp = spoken([f"{texts[0]} mustard {texts[1]}", f"{texts[2]} right {texts[3]}"])

    def scorer(text):
        return -3 * ("misheard" in text) - 60 * ("wrong" in text)

    kept = " ".join(x.text for x in segmented(" ".join(written), hyp, scorer=scorer).segments)
    assert kept.startswith(" ".join(written[:3]))
    assert "wrong" not in kept
    assert "right" not in kept


def test_a_label_too_long_for_its_audio_is_wrong():
    hyp, ref = spoken(["a cat"]), ["a", "big", "cat"]
    blocks = [each for each in compare(ref, ["a", "cat"], None) if each.distance]
    (found,) = judge_in_clip(lambda x: -float("inf") if "big" in x else 0, hyp, None, ref, blocks)
    assert LIKELY_WRONG < found <= 1
