"""Hotwords, language models, words, alignment and n-best for models that write as people do."""
# ruff: noqa: RUF001

import math
import random

import numpy as np
import pytest
import tensorflow as tf

from asrkit._decoding.arpa_files import read_arpa
from asrkit._searching.fusion_spelling import make_speller
from asrkit.core import Padded
from asrkit.tasks.asr import AsrTask, CtcHead, Search
from support import kneser_ney
from support.tiny_tasks import Spelled, Unchanged, transcriber_of

PIECES = [" Nel", "ly", "'s", " new", " York", ", ", "-o", "Hello", " world.", ".a", "né ", "'"]
BYTES = Spelled(
    *(bytes([n]) for n in range(256)), b"", b"caf\xc3", b"\xa9 ", *map(str.encode, PIECES)
)


def fusion_of(tmp_path, hotwords="", sentences=(), vocabulary=BYTES):
    p = Search.Params(lm_weight=1.0, word_bonus=0.0)
    if hotwords:
        (tmp_path / "hot").write_text(hotwords)
        p.hotwords = str(tmp_path / "hot")
    if sentences:
        orders = kneser_ney.estimate([each.split() for each in sentences], 3)
        (tmp_path / "lm").write_text("".join(kneser_ney.arpa_lines(orders)))
        p.lm = str(tmp_path / "lm")
    return p.Instantiate(vocabulary, False).fusion


@pytest.mark.parametrize(
    ("hotword", "matching", "others"),
    [
        ("nelly", ["Nelly,", "NELLY's", "“Nelly”", "anti-Nelly", "d’Nelly"], ["Nellys", "Nel ly"]),
        ("New York", ["new, york", "NEW-YORK!", "new — York"], ["newyork", "New Yorker"]),
        ("O’Neil", ["o'neil", "O`NEIL."], ["O Neil", "Neil"]),
        ("C++", ["c++,"], ["C", "C#"]),
        ("МОСКВА", ["«Москва»"], ["Москвы"]),
        ("ΔΡΟΜΟΣ", ["δρόμος;"], ["δρόμο"]),
        ("Straße", ["STRASSE"], ["Strase"]),
        ("istanbul", ["İstanbul'da"], ["İstanbullu"]),
        ("東京", ["「東京」へ", "東京2020"], ["東北"]),
        ("می\u200cروم", ["می روم؟", "میروم"], ["روم"]),
    ],
)
def test_a_hotword_matches_whatever_the_case_and_punctuation(tmp_path, hotword, matching, others):
    fusion = fusion_of(tmp_path, hotword)
    scores = [fusion.score(BYTES.encode(f"So {x} it is")) for x in matching + others]
    assert scores[0] >= 1
    assert scores == pytest.approx([scores[0]] * len(matching) + [0] * len(others), abs=1e-4)


def test_the_case_of_a_hotword_does_not_change_its_bonus(tmp_path):
    said = BYTES.encode("In New York.")
    scores = {fusion_of(tmp_path, x).score(said) for x in ("new york", "NEW YORK", "New York!")}
    assert len(scores) == 1


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_a_language_model_scores_the_words_alone(tmp_path, case):
    sentences = [case(x) for x in ("hello world it's well known", "привет мир", "hello мир")]
    fusion, model = fusion_of(tmp_path, sentences=sentences), read_arpa(tmp_path / "lm")
    for written, words in {
        "Hello, world. ‘It’s well-known!’": "hello world it's well known",
        "— Привет, МИР…": "привет мир",
    }.items():
        expected = math.log(10) * sum(model.scores(case(words).split()))
        assert fusion.score(BYTES.encode(written)) == pytest.approx(expected, abs=1e-4)


def test_a_language_model_of_written_text_keeps_the_contexts_of_each_form(tmp_path):
    fusion = fusion_of(
        tmp_path, sentences=["The end.", "at the end of the day", "to the end of it"]
    )
    expected = math.log(10) * sum(read_arpa(tmp_path / "lm").scores(["The", "end."]))
    assert fusion.score(BYTES.encode("the end")) == pytest.approx(expected, abs=1e-4)


def test_a_number_costs_no_more_than_a_known_word(tmp_path):
    fusion = fusion_of(tmp_path, sentences=["it was then", "it was late"])
    number, known, unknown = (fusion.score(BYTES.encode(x)) for x in ("1984", "late", "zzzz"))
    assert number > known - 2 > unknown


@pytest.mark.parametrize(("hotwords", "sentences"), [(1, 0), (0, 1), (1, 1)])
def test_no_token_earns_more_than_its_bound(tmp_path, hotwords, sentences):
    fusion = fusion_of(
        tmp_path,
        "nelly\nnelly's new york :3\nnew york\ncafé\n東\nไป\n$ 5\no" * hotwords,
        ["hello nelly's world", "new york café 東 a"] * sentences,
    )
    draw, finite = random.Random(0), []
    parts = [*PIECES, "café", "東", "ไป", "$", "5", "’", " ", "\u200c", "a", "nelly's "]
    for _ in range(150):
        ids = BYTES.encode("".join(draw.choices(parts, k=4)))
        ids = ids[: draw.randrange(len(ids) + 1)]
        bounds, so_far = np.array(fusion.bonus_bounds(ids)), fusion.score_so_far(ids)
        gains = [fusion.score_so_far([*ids, id]) - so_far for id in range(len(bounds))]
        assert (gains <= bounds + 1e-4).all(), BYTES.decode(ids)
        finite.append(np.isfinite(bounds).mean())
    assert np.mean(finite) > 0.3


class GivenLogits(CtcHead):
    def ctc_logits(self, encoded):
        return encoded


def saying(slots, settings=""):
    """Returns a transcriber, and features with a slot in every tenth frame.

    A slot is a token, None for a pause, or a dict from tokens to their probabilities.
    """
    slots = [x if isinstance(x, dict) else {x: 1} for x in slots]
    spellings = {*(x for slot in slots for x in slot if x), *"abcdefghijklmnopqrstuvwxyzAHPW ,."}
    vocabulary = Spelled(*(each.encode() for each in sorted(spellings)))
    size = len(vocabulary.tokens)
    probs = np.full([10 * len(slots), size], 1e-9, np.float32)
    probs[:, 0] = 1
    for at, slot in enumerate(slots):
        probs[10 * at, 0] = 1e-9
        for token, prob in slot.items():
            probs[10 * at, vocabulary.encode(token)[0] if token else 0] = prob
    p = AsrTask.Params(encoder=Unchanged.Params(), heads={"h": GivenLogits.Params()})
    task = p.FromText(settings).Instantiate(size, size)
    return transcriber_of(task, vocabulary, size), Padded(
        tf.constant([np.log(probs)]), [len(probs)]
    )


def words_of(slots):
    transcriber, features = saying(slots)
    return transcriber.transcribe(features, True)[0].words


def test_a_late_and_doubtful_full_stop_changes_neither_time_nor_confidence():
    pause = [None] * 20
    plain = words_of(["Hello", *pause, None, " World"])
    stopped = words_of(["Hello", *pause, {".": 0.6, ",": 0.4}, " World"])
    assert [x.word for x in stopped] == ["Hello.", "World"]
    assert [(x.start, x.end, x.confidence) for x in stopped] == [
        (x.start, x.end, x.confidence) for x in plain
    ]


def test_punctuation_stays_with_chinese_and_takes_no_time_when_alone():
    assert [x.word for x in words_of(["「", "好", "。", "」", "我", ",", "ok"])] == [
        "「好。」",
        "我,",
        "ok",
    ]
    word, mark, following = words_of(["Quoi", None, " ?", None, " Rien"])
    assert (mark.word, mark.start) == ("?", word.end)
    assert mark.end == pytest.approx(word.end + 0.001)
    assert following.start >= mark.end


@pytest.mark.parametrize(
    "text", ["HELLO WORLD AGAIN", "hello world again", "Hello; world... Again!"]
)
def test_text_is_aligned_alike_in_any_case_and_punctuation(text):
    transcriber, features = saying(["Hello", ",", None, " World", None, " again", "."])
    (heard,), (found,) = transcriber.transcribe(features, True), transcriber.align(features, [text])
    assert [x.word for x in found.words] == text.split()
    assert [(x.start, x.end, x.confidence) for x in found.words] == [
        (x.start, x.end, 1) for x in heard.words
    ]


def test_a_word_that_was_not_the_models_choice_is_sought_in_its_style():
    transcriber, features = saying(["Hello", {" World": 0.7, " Word": 0.3}, "."])
    (found,) = transcriber.align(features, ["HELLO WORD"])
    assert [round(x.confidence, 2) for x in found.words] == [1, 0.3]


def test_an_n_best_list_prefers_other_words_to_other_punctuation():
    slots = [{"Hello": 0.9, "Hallo": 0.1}, {" a": 0.6, "-a,": 0.4}]
    for count, texts in {2: ["Hello a", "Hallo a"], 3: ["Hello a", "Hello-a,", "Hallo a"]}.items():
        transcriber, features = saying(slots, f"search.nbest:{count}\nsearch.beam_size:4")
        (found,) = transcriber.transcribe(features, False)
        assert [x.text for x in (found, *found.alternatives)] == texts


def test_only_a_hotwords_inner_capitals_are_written(tmp_path):
    (tmp_path / "hot").write_text("iPhone\nWILL\n")
    slots = [{" Eye": 0.9, " Iphone": 0.1}, "'s", " will"]
    transcriber, features = saying(slots, f"search.hotwords:{tmp_path / 'hot'}")
    (found,) = transcriber.transcribe(features, True)
    assert found.text == " ".join(x.word for x in found.words) == "iPhone's will"


@pytest.mark.parametrize("vocabulary", [BYTES, Spelled(*(x.encode() for x in " abé'東京"))])
def test_words_are_spelled_alike_one_by_one_and_together(vocabulary):
    speller, plain = make_speller(vocabulary), ["a" * n + "b" for n in range(70)]
    for odd in ["Ab", "z", "é", "Straße", "東京", "a'b", "a-b", "<s>", "", "ΟΣ", "\ufb01"]:
        words = [*plain, odd, "éb"]
        assert speller.spell_all(words) == [b" ".join(speller.words(each)) for each in words]
