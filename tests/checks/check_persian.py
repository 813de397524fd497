"""`custom.Conformer` on 1.6 hours of Persian, now and as first released: `make check-persian`."""

import concurrent.futures
import csv
import os
import subprocess
import sys

import jiwer
import pytest

from asrkit._text.normalization import normalize
from support import speech
from support.long_runs import timed_run, transcribed

FIRST_RELEASE = "40dd90c"


def first_release(folder):
    """Returns a folder from which that release can be imported."""
    if not (tree := folder / FIRST_RELEASE).exists():
        (partial := folder / "building").mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=speech.ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=partial, check=True)
        build = [sys.executable, "setup.py", "build_ext", "--inplace"]
        subprocess.run(build, cwd=partial, check=True)
        (partial / "params").rename(partial / "asrkit/params")
        partial.rename(tree)
    return tree


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Trains both side by side, each on a core of its own."""
    data = f"--data_dir={speech.corpus_folder('persian')}"
    folder = speech.kept_folder("persian", tmp_path_factory.mktemp("runs"))
    old = os.environ | {"PYTHONPATH": str(first_release(folder))}

    def train(name, env, core):
        os.sched_setaffinity(0, {core})  # Of this thread, and so of the process that it starts.
        return timed_run(folder / name, "--model=custom.Conformer", data, env=env)

    cores = sorted(os.sched_getaffinity(0))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(train, ("then", "now"), (old, os.environ), (cores[0], cores[-1])))


def error_rates(model, split, *flags):
    root = speech.corpus_folder("persian")
    with (root / f"{split}.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    heard, _ = transcribed(model, *flags, *(root / "clips" / row["path"] for row in rows))
    pair = [[normalize(x, "fa") for x in each] for each in ([x["sentence"] for x in rows], heard)]
    wer, cer = jiwer.wer(*pair), jiwer.cer(*pair)
    print(model.name, split, *flags, f"WER {wer:.1%}, CER {cer:.1%}")
    return wer, cer


def checkpoint_after(logdir, share):
    """Returns the last checkpoint from this share of a run, whose steps all take about as long."""
    files = sorted((logdir / "train").glob("ckpt-*.index"))
    steps = {int(file.stem.removeprefix("ckpt-")): file.with_suffix("") for file in files}
    early = [step for step in steps if step <= share * max(steps)]
    assert early, f"{logdir} has kept no checkpoint from the first {share:.0%} of its steps"
    return steps[max(early)]


@pytest.mark.parametrize("split", ["dev", "test"])
def test_in_the_same_time_it_gets_more_words_and_more_characters_right(runs, split):
    (old, old_minutes, _), (new, new_minutes, _) = runs
    print(f"{old_minutes:.1f} minutes then, {new_minutes:.1f} now")
    early = checkpoint_after(new, old_minutes / new_minutes)
    then, now, _ = (error_rates(model, split) for model in (old, early, new))
    error_rates(new, split, "--beam_size=1")
    assert now[0] < then[0]
    assert now[1] < then[1]
