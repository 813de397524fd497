"""Step 0, the guard and the verdict with real processes, on a store, and with shuffled labels.

`-k "not Parakeet"` runs the small ones, in about two minutes.
"""

import contextlib
import random
import shutil

import numpy as np
import pytest

import asrkit
from asrkit._pretrained.find import find_source
from support import s3
from support.clusters import Launcher, cluster_spec, wait_until
from support.corpora import ROOT, finish
from support.speech import corpus_folder
from support.tones import SETTINGS, write_tones

RECIPE = "support.own_recipes.Tiny"


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    top = tmp_path_factory.mktemp("tones")
    for seed, split in enumerate(("train", "dev", "test")):
        write_tones(top / "data", split, 24, seed)
    return top / "data", f"{SETTINGS};train.guard_corpus:{write_tones(top / 'guard', 'a', 12, 9)}"


@pytest.fixture
def launch(tones, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    with contextlib.closing(Launcher(tones[0], RECIPE, size="train.peer_seconds:300")) as launcher:
        yield launcher


def assert_proved(out, sets=("Dev", "Test")):
    lines = {line.partition(":")[0]: line for line in out.splitlines()}
    for name in sets:
        assert "The gain is beyond chance" in lines[f"{name} WER"]
    assert "within the margin" in lines["Guard WER"]


def test_two_workers_that_are_killed_at_step_0_do_not_score_it_again(launch, tones, tmp_path):
    workers = launch.workers(tmp_path, tones[1])
    wait_until((start := tmp_path / "decoder_dev/score-00000000.txt").exists, *workers)
    for worker in workers:
        worker.kill()
        worker.communicate()
    written = start.stat().st_mtime_ns
    (out, _), _ = map(finish, launch.workers(tmp_path, tones[1]))
    assert_proved(out)
    assert start.stat().st_mtime_ns == written


def test_a_parameter_server_with_a_decoder_and_a_controller_apart(launch, tones, tmp_path):
    spec = cluster_spec(workers=1, servers=1)
    decoder = launch(tmp_path, tones[1], "--job=decoder_dev")
    wait_until((tmp_path / "decoder_dev/.lease").exists, decoder)
    controller = launch(tmp_path, tones[1], "--job=controller")
    trainers = [launch(tmp_path, tones[1], *spec, f"--job={job}") for job in ("ps", "worker")]
    out, *_ = (finish(each)[0] for each in (controller, decoder, *trainers))
    assert_proved(out, ["Dev"])


def test_a_run_on_an_object_store(tones, trainer, cli, monkeypatch):
    with s3.moto() as port, s3.new_bucket(port, monkeypatch) as bucket:
        flags = [f"--model={RECIPE}", f"--data_dir={tones[0]}", f"--logdir={bucket.url}/run"]
        assert_proved(trainer(*flags, f"--model_params_override={tones[1]}").out)
        assert b"Training took the WER on Test" in bucket.get("run/report.html")
        assert "the same as [1]" in cli("compare", *[f"{bucket.url}/run"] * 2).out


def assert_is_the_base(logdir, out, base):
    assert "found nothing better" in out
    loaded = dict(find_source(str(logdir)).weights())
    for name, value in find_source(base).weights():
        np.testing.assert_array_equal(loaded.pop(name), value)


def test_shuffled_labels_leave_a_tiny_base(tones, trainer, tmp_path):
    def train(data, logdir, overrides):
        flags = [f"--data_dir={data}", f"--logdir={tmp_path / logdir}"]
        return trainer(f"--model={RECIPE}", *flags, f"--model_params_override={overrides}").out

    def any_text(text, draw=random.Random(0)):  # noqa: B008
        return " ".join(draw.sample(["do", "re", "mi", "fa"], draw.randint(1, 3)))

    train(tones[0], "base", SETTINGS)
    for seed, split in enumerate(("train", "dev", "test")):
        write_tones(tmp_path / "shuffled", split, 100, seed, any_text)
    start = f"train.init_from:{tmp_path / 'base'};train.keep_tokens:True"
    out = train(tmp_path / "shuffled", "run", f"{SETTINGS};{start}")
    assert "Check that the labels belong to the audio" in out
    assert_is_the_base(tmp_path / "run", out, str(tmp_path / "base"))


def test_shuffled_labels_leave_Parakeet(trainer, tmp_path):
    source, data, logdir = corpus_folder("speechocean762"), tmp_path / "data", tmp_path / "run"
    shutil.copytree(source / "train", data / "train")
    (data / "WAVE").symlink_to(source / "WAVE")
    for file in (data / "train").iterdir():  # Four utterances of each speaker.
        if file.name in ("text", "wav.scp", "utt2spk"):
            file.write_text("".join(sorted(file.read_text().splitlines(keepends=True))[::5]))
        else:
            file.unlink()
    lines = (data / "train/text").read_text().splitlines()
    ids, texts = zip(*(line.split(maxsplit=1) for line in lines), strict=True)
    pairs = zip(ids, random.Random(0).sample(texts, len(texts)), strict=True)
    (data / "train/text").write_text("".join(f"{id} {text}\n" for id, text in pairs))
    out = trainer("--model=custom.Parakeet", f"--data_dir={data}", f"--logdir={logdir}").out
    assert_is_the_base(logdir, out, asrkit.Run(logdir).params.train.init_from)
