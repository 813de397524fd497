"""Open-vocabulary models from Mini LibriSpeech's five hours: `make check-from-scratch`.

With $ASRKIT_RUNS, the runs and the language models are kept there, and so are made once.
"""

import functools
import time

import jiwer
import pytest
import soundfile

from support import speech
from support.corpora import finish, start
from support.long_runs import timed_run, transcribed

PRUNED = "0,0,1,2"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return speech.kept_folder("from-scratch", tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def four_gram(real_data, folder):
    def made(prune="0"):
        file = folder / ("4.arpa" if prune == "0" else f"4-{prune}.arpa")
        if not file.exists():
            flags = ["--order=4", f"--prune={prune}", f"--out={file}"]
            finish(start("asrkit", "lm", real_data("text/gutenberg.txt.gz"), *flags))
        return file

    return made


def trained(folder, recipe):
    data = speech.corpus_folder("LibriSpeech")
    return timed_run(folder / recipe, f"--model=librispeech.{recipe}", f"--data_dir={data}")


@functools.cache
def wer(logdir, subset, *flags):
    texts, began = speech.librispeech(subset), time.monotonic()
    heard, _ = transcribed(logdir, *flags, *texts)
    speed = sum(soundfile.info(each).duration for each in texts) / (time.monotonic() - began)
    found = jiwer.wer(list(texts.values()), heard)
    print(logdir.name, subset, *flags, f"WER {found:.2%}, at {speed:.0f} times real time")
    return found


@pytest.mark.parametrize("subset", ["dev-ten", "test-ten"])
@pytest.mark.parametrize(("recipe", "most"), [("Mini", 0.22), ("MiniLexicon", 0.18)])
def test_an_hour_of_two_cores_gives_this_wer(folder, four_gram, recipe, most, subset):
    logdir, minutes, gigabytes = trained(folder, recipe)
    print(f"{minutes:.1f} minutes, {gigabytes:.1f} GB")
    wer(logdir, subset)
    assert wer(logdir, subset, f"--lm={four_gram()}") <= most


def test_the_default_beam_is_within_a_point_of_1000(folder, four_gram):
    search = (trained(folder, "Mini")[0], "dev-ten", f"--lm={four_gram()}")
    assert wer(*search) <= wer(*search, "--beam_size=1000") + 0.01


def test_a_fifth_of_the_language_model_costs_at_most_a_point(folder, four_gram):
    logdir, whole, pruned = trained(folder, "Mini")[0], four_gram(), four_gram(PRUNED)
    print(f"{pruned.stat().st_size / whole.stat().st_size:.1%} of the size")
    assert pruned.stat().st_size <= whole.stat().st_size / 5
    before, after = (wer(logdir, "dev-ten", f"--lm={each}") for each in (whole, pruned))
    assert after <= before + 0.01
