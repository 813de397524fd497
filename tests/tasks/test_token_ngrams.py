"""A model's own n-grams of tokens, with which CTC searches when it has no other language model."""

import itertools
import math

import numpy as np
import pytest

from asrkit import UserError
from asrkit._tokens.token_ngrams import fit_token_ngrams, load_token_ngrams
from asrkit.ops._found import ids_of
from asrkit.tasks.asr import AsrTask, CtcCrfHead, CtcHead, CtcSearcher, Search, TransducerHead
from support import kneser_ney
from support.arpa_files import random_arpa
from support.tiny_tasks import FEATURES, Spelled, random_task, streamed, transcriber_of

TEXTS = ["ab ab", "abb a", "b", "", "ab ba ab"]
ORDERS = kneser_ney.estimate(filter(None, TEXTS), 3)


def with_ngrams(*tokens, counted=(b"a", b"b", b" ")):
    vocabulary = Spelled(*(tokens or counted))
    assets = fit_token_ngrams(Spelled(*counted), TEXTS, 3)
    vocabulary.token_ngrams = load_token_ngrams(vocabulary, assets)
    return vocabulary


def log_probability(text):
    def after(history, word):
        if entry := ORDERS[len(history)].get((*history, word)):
            return entry[0]
        return ORDERS[len(history) - 1].get(history, [0, 1])[1] * after(history[1:], word)

    words = ("<s>", *(each if each in "ab " else "<unk>" for each in text), "</s>")
    return sum(math.log(after(words[max(n - 2, 0) : n], words[n])) for n in range(1, len(words)))


def fusion_of(vocabulary, **settings):
    return Search.Params(**settings).Instantiate(vocabulary, False).fusion


@pytest.mark.parametrize("tokens", [(), (b" ", b"c", b"b", b"a")])
@pytest.mark.parametrize("text", ["", "ab", "ba  bbba", "acb"])
def test_a_text_gets_its_kneser_ney_probability_in_any_numbering(tokens, text):
    vocabulary = with_ngrams(*tokens)
    score = fusion_of(vocabulary, lm_weight=0.7, word_bonus=0.3).score(vocabulary.encode(text))
    assert score == pytest.approx(0.7 * log_probability(text) + 0.3 * len(text), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_best_of_all_texts(seed):
    log_probs = np.log(np.random.default_rng(seed).dirichlet([1] * 5, 5)).astype(np.float32)
    totals = {}
    for path in itertools.product(range(5), repeat=5):
        ids = tuple(id for id, _ in itertools.groupby(path) if id)
        totals[ids] = np.logaddexp(totals.get(ids, -np.inf), log_probs[range(5), path].sum())
    for ids in totals:
        totals[ids] += 0.5 * log_probability([".?ab "[id] for id in ids]) + len(ids)
    search = CtcSearcher().start(fusion_of(with_ngrams()), 200, 100)
    search.advance(log_probs)
    assert tuple(ids_of(search.results()[0])) == max(totals, key=totals.get)


def test_hotwords_add_to_it_and_other_settings_take_its_place(tmp_path):
    vocabulary, ids = with_ngrams(), [3, 2]
    (hotwords := tmp_path / "hotwords.txt").write_text("ba\n")
    boosted = fusion_of(vocabulary, hotwords=str(hotwords), hotword_bonus=2)
    assert boosted.score(ids) == pytest.approx(fusion_of(vocabulary).score(ids) + 4)
    lm = str(random_arpa(tmp_path / "lm", ["a", "ba"], 2, 0))
    bare = Spelled(b"a", b"b", b" ")
    for settings in ({"lm": lm}, {"beam_size": 1}, {"lm_weight": 0}):
        found, expected = (fusion_of(each, **settings).score(ids) for each in (vocabulary, bare))
        assert found == expected


class OwnDecoding(CtcHead):
    def decode(self, encoded):
        return super().decode(encoded)


@pytest.mark.parametrize(
    ("head", "is_used"),
    [(CtcHead, True), (CtcCrfHead, True), (OwnDecoding, False), (TransducerHead, False)],
)
def test_only_a_ctc_search_uses_them(head, is_used):
    vocabulary, bare = with_ngrams(), Spelled(b"a", b"b", b" ")
    task = random_task(AsrTask.Params(heads={"only": head.Params()}), vocabulary)
    transcribers = [transcriber_of(task, each) for each in (vocabulary, bare)]
    own, greedy = (each.transcribe(FEATURES, False)[0].text for each in transcribers)
    assert (own != greedy) == is_used
    if is_used:
        assert streamed(transcribers[0], FEATURES.values[0])[0].text == own


def test_those_of_other_tokens_are_left_out_with_a_warning(caplog):
    assert with_ngrams(b"ab", b" ").token_ngrams is None
    assert "keeps other tokens than those counted" in caplog.text


def test_damaged_ones_are_refused():
    vocabulary = with_ngrams()
    vocabulary.token_ngrams = vocabulary.token_ngrams._replace(arpa="\\data\\\n")
    with pytest.raises(UserError, match="token n-grams are damaged"):
        fusion_of(vocabulary)
