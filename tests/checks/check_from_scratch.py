"""Open-vocabulary models from Mini LibriSpeech's five hours: `make check-from-scratch`."""

import pytest

from support.five_hours import built_in, four_gram, minutes_of, wer, with_no_setting

PRUNED = "0,0,1,2"


@pytest.mark.parametrize("subset", ["dev-ten", "test-ten"])
@pytest.mark.parametrize(("recipe", "most"), [("Mini", 0.22), ("MiniLexicon", 0.18)])
def test_an_hour_of_two_cores_gives_this_wer(real_data, recipe, most, subset):
    logdir = built_in(recipe)
    wer(logdir, subset)
    assert wer(logdir, subset, f"--lm={four_gram(real_data)}") <= most
    assert minutes_of(logdir) <= 60


def test_the_default_beam_is_within_a_point_of_1000(real_data):
    search = (built_in("Mini"), "dev-ten", f"--lm={four_gram(real_data)}")
    assert wer(*search) <= wer(*search, "--beam_size=1000") + 0.01


def test_a_fifth_of_the_language_model_costs_at_most_a_point(real_data):
    logdir, whole, pruned = built_in("Mini"), four_gram(real_data), four_gram(real_data, PRUNED)
    print(f"{pruned.stat().st_size / whole.stat().st_size:.1%} of the size")
    assert pruned.stat().st_size <= whole.stat().st_size / 5
    before, after = (wer(logdir, "dev-ten", f"--lm={each}") for each in (whole, pruned))
    assert after <= before + 0.01


def test_custom_conformer_comes_within_a_tenth_of_mini(real_data):
    search = "dev-ten", f"--lm={four_gram(real_data)}"
    assert wer(with_no_setting(), *search) <= 1.1 * wer(built_in("Mini"), *search)
    assert minutes_of(with_no_setting()) <= 2 * minutes_of(built_in("Mini"))
