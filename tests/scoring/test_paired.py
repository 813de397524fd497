"""The paired tests, against exhaustive enumeration and against their rate of false alarms."""

import itertools

import numpy as np
import pytest

from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.paired import paired_tests
from asrkit._scoring.tallies import Tally, follow_the_audio


@pytest.mark.parametrize("two_sided", [False, True])
def test_the_p_value_is_the_share_of_all_signs_that_give_as_much(two_sided):
    gains = np.array([3, 1, -1, 0, 2, 2, -2, 1, 4, 0, -1, 1])
    totals = np.array(list(itertools.product([-1, 1], repeat=12))) @ gains
    exact = np.mean((abs(totals) if two_sided else totals) >= gains.sum())
    (test,) = paired_tests(gains[np.newaxis], np.ones(12), two_sided=two_sided)
    assert test.p_value == pytest.approx(exact, abs=0.012)


def test_the_best_of_twenty_equal_systems_seldom_passes():
    random, alone, together = np.random.default_rng(1), 0, 0
    for _ in range(60):
        gains = random.integers(-2, 3, [20, 30])
        best = gains.sum(axis=1).argmax()
        alone += paired_tests(gains[[best]], np.ones(30))[0].is_beyond_chance
        together += paired_tests(gains, np.ones(30))[best].is_beyond_chance
    assert together <= 6
    assert alone >= 25


def test_a_gain_for_two_speakers_of_ten_proves_nothing_of_speakers():
    speakers = [f"s{row // 20}" for row in range(200)]
    gains, lengths = (np.arange(200) < 40).astype(int)[np.newaxis], np.ones(200)
    (test,) = paired_tests(gains, lengths, speakers)
    assert (test.unit, test.units, test.p_value) == ("speakers", 10, pytest.approx(0.25, abs=0.02))
    lengths[:40] = 50  # Now those two have nearly all of the words, so there are too few.
    (test,) = paired_tests(gains, lengths, speakers)
    assert test.describe() == "p < 0.001 over 200 utterances"


@pytest.mark.parametrize(
    ("gains", "passes"), [([4, 3, 5], True), ([1, 0, 1], False), ([0], False), ([1] * 3000, True)]
)
def test_a_set_of_any_size_is_tested(gains, passes):
    assert paired_tests(np.array([gains]), np.ones(len(gains)))[0].is_beyond_chance == passes


@pytest.mark.parametrize("count", [6, 200])
def test_a_model_that_writes_the_usual_words_does_not_follow_the_audio(count):
    random = np.random.default_rng(0)
    texts = [" ".join(["the", *random.choice(list("abcdefgh"), 4)]) for _ in range(count)]
    poor = [" ".join(text.split()[:3]) for text in texts]
    systems = [["the a b"] * count, texts[1:] + texts[:1], texts] + [poor] * (count > 6)
    tallies = [Tally.of(texts, each, "wer", ScoringRules()) for each in systems]
    assert follow_the_audio(tallies) == [False, False, True, True][: len(systems)]
