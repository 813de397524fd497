"""A pronunciation lexicon as the tokenizer, and the search that finds words through it."""

import itertools
import logging

import numpy as np
import pytest

from asrkit import UserError
from asrkit._searching.search import decoding_vocabulary
from asrkit._tokens.lexicon import LexiconVocabulary
from asrkit.core._vocabulary import UNKNOWN
from asrkit.inputs import Lexicon
from asrkit.ops._found import ids_of
from asrkit.tasks.asr import CtcSearcher, Search
from support.arpa_files import random_arpa, sentence_score
from support.corpora import fitted

LEXICON = "red R D\nread R D\nread R I\neye I\nrider R I D\n"
TEXTS = ["RED EYE", "READ RED RIDER"]


def vocabulary_of(tmp_path, content=LEXICON, texts=TEXTS):
    (path := tmp_path / "lexicon.txt").write_bytes(
        content.encode() if type(content) is str else content
    )
    return LexiconVocabulary(fitted(Lexicon.Params(path=str(path)), texts), None)


def phones(vocabulary, ids):
    return " ".join(vocabulary.tokens[id] for id in ids)


@pytest.mark.parametrize(
    "content",
    [
        LEXICON,
        LEXICON.upper().replace("\n", "\r\n").encode("utf-8-sig"),
        LEXICON.replace(" R", "\tR").encode("utf-16"),
        ";;; CMUdict\nred  R D\nread R D # past\nread(2) R I\n\neye I\nrider R I D\nred R D",
        "red 1 R D\nread 0.5 R I\nread 1.0 R D\neye 1 I\nrider 1 R I D\n",
        "red\t0.99\t0.2\t1.0\t1.0\tR D\nread\t0.9\tR D\nread\t.1\tR I\neye\tI\nrider\tR I D\n",
    ],
)
def test_the_usual_forms_of_a_lexicon_give_the_same_tokens(tmp_path, content):
    vocabulary = vocabulary_of(tmp_path, content)
    assert phones(vocabulary, vocabulary.encode("READ EYE RIDER")) == "R D # I # R I D #"
    assert [phones(vocabulary, x.ids) for x in vocabulary.pronunciations("READ")] == [
        "R D #",
        "R I #",
    ]
    assert vocabulary.normalize("Red") == "RED"


def test_phones_may_be_numbers_or_marks(tmp_path):
    vocabulary = vocabulary_of(tmp_path, "ab 1 2\nb 2\nc { @\n", ["ab b c"])
    assert phones(vocabulary, ids := vocabulary.encode("ab c")) == "1 2 # { @ #"
    assert vocabulary.decode(ids) == "ab c"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("red R D\nread\n", r"lexicon.txt:2: 'read' has no phones"),
        ("red,R,D\n", "has no phones"),
        ("red 0.5 R D\nread 1.5 R D\n", "lexicon.txt:2: a probability"),
        ("rot R O T\n", "lacks 4 of the training set's words, which are 100.0%"),
        (b"r\xe9d R D\n", "not UTF-8"),
    ],
)
def test_a_faulty_lexicon_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        vocabulary_of(tmp_path, content)


def test_missing_words_are_counted_and_named(tmp_path, caplog):
    (path := tmp_path / "lexicon.txt").write_text(LEXICON)
    p, texts = Lexicon.Params(path=str(path)), [*TEXTS, "RED BLUE GREEN BLUE EYE"]
    with caplog.at_level(logging.WARNING):
        assets = Lexicon.fit_assets(p, texts)
    assert (
        "lacks 2 of the training set's words, which are 30.0% of its text: BLUE, GREEN"
        in caplog.text
    )
    assert assets["missing-words.txt"] == b"BLUE 2\nGREEN 1\n"
    assert p.Instantiate(assets).encode("BLUE") == [UNKNOWN]


def test_greedy_phones_become_the_commonest_word(tmp_path):
    vocabulary = vocabulary_of(tmp_path)
    red, rider = vocabulary.encode("READ"), vocabulary.encode("RIDER")
    assert vocabulary.decode([*red, rider[-1], *rider, rider[0]]) == "RED <unk> RIDER <unk>"


def ctc_score(frames, ids):
    """By the forward algorithm."""
    states = [0, *(each for id in ids for each in (id, 0))]
    alpha = np.full(len(states), -np.inf)
    alpha[:2] = frames[0, states[:2]]
    skips = [n > 1 and states[n] not in (0, states[n - 2]) for n in range(len(states))]
    for frame in frames[1:]:
        one, two = (np.r_[[-np.inf] * n, alpha][: len(alpha)] for n in (1, 2))
        alpha = np.logaddexp.reduce([alpha, one, np.where(skips, two, -np.inf)]) + frame[states]
    return np.logaddexp.reduce(alpha[-2:])


def searched(search, frames):
    started = CtcSearcher().start(search.fusion, 10_000, 10**9)
    started.advance(frames)
    best = started.results()[0]
    return decoding_vocabulary(search).decode(ids_of(best)), best[1]


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_best_of_all_words_and_pronunciations(tmp_path, seed):
    vocabulary, words = vocabulary_of(tmp_path), ["red", "read", "eye", "rider"]
    lm = random_arpa(tmp_path / "lm.arpa", [*words, "unsayable"], order=2, seed=seed)
    logits = 2 * np.random.default_rng(seed).standard_normal([5, len(vocabulary.tokens)])
    frames = (logits - np.logaddexp.reduce(logits, 1, keepdims=True)).astype(np.float32)
    score, totals = sentence_score(lm), []
    for sentence in (x for size in range(4) for x in itertools.product(words, repeat=size)):
        for ways in itertools.product(*(vocabulary.pronunciations(x.upper()) for x in sentence)):
            acoustic = ctc_score(frames, [id for way in ways for id in way.ids])
            total = acoustic + 0.7 * np.log(10) * score(sentence) + 2 * len(sentence)
            totals.append((total, " ".join(sentence).upper()))

    search = Search.Params(lm=str(lm), lm_weight=0.7, word_bonus=2).Instantiate(vocabulary, False)

    assert searched(search, frames) == (max(totals)[1], pytest.approx(max(totals)[0], abs=1e-3))


def clear_frames(vocabulary, ids):
    frames = np.full([2 * len(ids), len(vocabulary.tokens)], -12, np.float32)
    frames[np.arange(0, len(frames), 2), ids] = frames[1::2, 0] = 0
    return frames


def test_without_a_language_model_any_word_of_the_lexicon_can_be_found(tmp_path):
    vocabulary = vocabulary_of(tmp_path, texts=["READ READ RED"])
    frames = clear_frames(vocabulary, vocabulary.encode("RIDER RED"))
    assert searched(Search.Params().Instantiate(vocabulary, False), frames)[0] == "RIDER READ"
    assert Search.Params(beam_size=1).Instantiate(vocabulary, False).fusion.is_empty


def test_a_hotword_chooses_among_homophones_only_where_all_of_it_is_said(tmp_path, caplog):
    vocabulary = vocabulary_of(tmp_path, texts=["READ READ RED"])
    (hotwords := tmp_path / "hot.txt").write_text("Red eye\npurple\n")
    search = Search.Params(hotwords=str(hotwords)).Instantiate(vocabulary, False)
    frames = clear_frames(vocabulary, vocabulary.encode("RED EYE RED RIDER"))
    assert searched(search, frames)[0] == "RED EYE READ RIDER"
    assert "'purple' (line 2)" in caplog.text


def test_a_streams_decoder_gives_the_words_of_a_new_one_however_the_phones_change(tmp_path):
    vocabulary, words = vocabulary_of(tmp_path), ["red", "read", "eye", "rider"]
    lm = random_arpa(tmp_path / "lm.arpa", words, order=3, seed=0)
    (hotwords := tmp_path / "hot.txt").write_text("red eye\n")
    search = Search.Params(lm=str(lm), hotwords=str(hotwords)).Instantiate(vocabulary, False)
    finder, random, ids = decoding_vocabulary(search), np.random.default_rng(0), []
    decode = finder.open_decoder()
    for _ in range(40):
        more = vocabulary.encode(" ".join(random.choice(words, 2)).upper())
        ids = ids[: max(len(ids) - random.integers(5), 0)] + more
        assert decode(ids) == finder.decode(ids)


def test_a_language_model_of_other_words_is_refused(tmp_path):
    lm = random_arpa(tmp_path / "lm.arpa", ["rot", "auge"], order=2, seed=0)
    with pytest.raises(UserError, match="none of its words is in the model's lexicon"):
        Search.Params(lm=str(lm)).Instantiate(vocabulary_of(tmp_path), False)
