"""Narrow beams with a language model: look-ahead, and merging hypotheses that cannot differ."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

from asrkit._decoding.arpa_files import read_arpa
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.inputs import Characters
from asrkit.ops import _search
from asrkit.ops._found import ids_of
from asrkit.tasks.asr import CtcHead, CtcSearcher, Search, TdtHead, TransducerHead
from support.arpa_files import random_arpa
from support.corpora import fitted
from support.random_models import with_random_weights

MERGING, WITH_ALTERNATIVES = 10**9, 2**31 - 1  # Horizons.
# "a" is likelier than "b", but only "b" can be followed by "c".
GARDEN_PATH = """\\data\\
ngram 1=7
ngram 2=1

\\1-grams:
-1 </s>
-99 <s>
-0.5 a -3
-2 b -3
-5 c
-1 x
-1 y

\\2-grams:
-0.1 b c

\\end\\
"""


def fusion_of(path, spellings, weight=1):
    model = read_arpa(path)
    return _search.Fusion(spellings, _search.WordScores(model, model.words, [], weight, 0), {})


def test_variants_of_old_words_do_not_crowd_out_a_hypothesis_that_can_still_win(tmp_path):
    (path := tmp_path / "lm.arpa").write_text(GARDEN_PATH)
    spellings = ["", *(f" {word} " for word in "abcxy")]
    frames = np.full([7, 6], -30, np.float32)
    frames[[0, 2], 4:] = frames[4, 1:3] = np.log(0.5)
    frames[1::2, 0] = frames[6, 3] = 0

    def found(size, horizon):
        search = CtcSearcher().start(fusion_of(path, spellings), size, horizon)
        search.advance(frames)
        return "".join(spellings[id] for id in ids_of(search.results()[0])).split()[-2:]

    assert found(10_000, MERGING) == found(4, MERGING) == ["b", "c"]
    assert found(4, WITH_ALTERNATIVES) == ["a", "c"]


@pytest.mark.parametrize(
    "head",
    [CtcHead.Params(), TransducerHead.Params(dim=6, context=1), TdtHead.Params(dim=6)],
    ids=lambda p: p.cls.__name__,
)
def test_a_narrow_beam_finds_better_scores_if_it_merges(tmp_path, head):
    path = random_arpa(tmp_path / "lm.arpa", ["a", "b", "ab", "ba", "bab"], order=3, seed=2)
    fusion, totals = fusion_of(path, ["", "a", "b", " a", " b"], 0.6), {}
    tf.random.set_seed(0)
    head = with_random_weights(head.Instantiate(4, 5), 2)  # As sure as a trained model.
    searcher, rows = (
        head.make_frame_searcher(),
        head.search_frames(2 * tf.random.normal([30, 80, 4])),
    )
    for horizon in (MERGING, WITH_ALTERNATIVES):
        searches = [searcher.start(fusion, 12, horizon) for _ in rows]
        for search, frames in zip(searches, rows.numpy(), strict=True):
            search.advance(frames)
        totals[horizon] = np.mean([each.results()[0][1] for each in searches])
    assert totals[MERGING] > totals[WITH_ALTERNATIVES]


def test_an_unfinished_word_has_the_probability_of_all_that_start_so(tmp_path):
    words = ["a", "ab", "abb", "b"]
    model = read_arpa(path := random_arpa(tmp_path / "lm.arpa", words, order=2, seed=3))
    unigrams = {word: 10 ** model.step(0, word)[0] for word in words}
    fusion = fusion_of(path, ["", "a", "b"])
    for ids, start in (([1], "a"), ([1, 2], "ab"), ([2], "b")):
        total = sum(share for word, share in unigrams.items() if word.startswith(start))
        assert fusion.score_so_far(ids) == pytest.approx(np.log(total), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_shortened_history_changes_no_score(tmp_path, seed):
    """A random model has n-grams with no back-off weight that longer ones still start with."""
    words, draw = list("abc"), random.Random(seed)
    model = read_arpa(random_arpa(tmp_path / "lm.arpa", words, order=4, seed=seed))
    history, sentence, scores = model.start, draw.choices(words, k=500), []
    for word in sentence:
        score, history = model.step(history, word)
        scores.append(score)
    np.testing.assert_allclose(scores, model.scores(sentence)[:-1], atol=1e-5)


def test_the_bounds_hold_wherever_a_token_has_its_spaces(tmp_path):
    spellings = ["", "a", "b", " ", " a", " ab", "b ", "ab ", " a ", "a b", "  "]
    fusion = fusion_of(random_arpa(tmp_path / "lm.arpa", ["a", "ab", "ba"], 2, seed=1), spellings)
    for ids in itertools.product(range(1, len(spellings)), repeat=2):
        gains = [fusion.score_so_far([*ids, id]) - fusion.score_so_far(ids) for id in range(1, 11)]
        assert (np.array(gains) <= np.array(fusion.bonus_bounds(ids)[1:]) + 1e-5).all()


def test_the_prior_is_each_tokens_share_of_the_language_models_text(tmp_path):
    (path := tmp_path / "lm.arpa").write_text(GARDEN_PATH)
    vocabulary = TokenizerVocabulary(fitted(Characters.Params(), ["a b c x y"]), None)
    plain, divided = (
        Search.Params(lm=str(path), prior_weight=each).Instantiate(vocabulary, False).fusion
        for each in (0, 0.5)
    )
    letters = 2 * (10**-0.5 + 10**-2 + 10**-5 + 2 * 10**-1)  # Each word has a space too.
    for text, share in (("a", 10**-0.5 / letters), (" ", 0.5), ("c", 0.1 / 8), ("?", 1)):
        ids = vocabulary.encode(text)
        gain = divided.score(ids) - plain.score(ids)
        assert gain == pytest.approx(-0.5 * np.log(share), abs=1e-3)
        assert divided.bonus_bounds([])[ids[0]] >= divided.score_so_far(ids)
