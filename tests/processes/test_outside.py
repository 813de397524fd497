"""The package in examples/first_word: built, installed and run as a user would."""

import os
import shutil

import numpy as np
import pytest

from asrkit import RunError, ops, testing
from asrkit._store.logdir import read_values
from support.corpora import ROOT, finish, start

EXAMPLE = ROOT / "examples/digits.flac"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    source = shutil.copytree(ROOT / "examples/first_word", folder / "source")
    flags = ["--no-build-isolation", "--no-index", f"--target={folder}/site"]
    finish(start("python", "-m", "pip", "install", *flags, source))
    return folder / "site"


def run(site, *command, status=0):
    environment = os.environ | {"PYTHONPATH": str(site)}
    return finish(start(*command, env=environment, cwd=site.parent), status)


@pytest.mark.slow
def test_it_learns_transcribes_and_ships_as_a_bundle(site):
    assert (
        "accuracy" in run(site, "trainer", "--model=first_word.recipes.Digits", "--logdir=run")[0]
    )
    assert read_values(site.parent / "run/control/best.txt")["accuracy"] > 0.7

    export = ("asrkit", "export", "--model=run", "--import=first_word.recipes", "--out=out")
    assert (
        "uses FirstWordFade, which no runtime has"
        in run(site, *export, "--format=onnx", status=2)[1]
    )
    run(site, *export, "--format=bundle")
    transcribe = ("asrkit", "transcribe", "--model=out", EXAMPLE)
    assert "--import=first_word" in run(site, *transcribe, status=2)[1]
    assert len(run(site, *transcribe, "--import=first_word.recipes")[0].split()) == 1


def test_its_op_and_its_layer(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    from first_word.layer import Dilated

    testing.check_layer(Dilated.Params().Instantiate(5))
    library = ops.load_library("first_word._ops")
    faded = library.first_word_fade([[[8.0], [8.0], [np.nan]]], [2], speed=0.5)
    np.testing.assert_array_equal(faded, [[[4], [2], [0]]])
    with pytest.raises(RunError, match=r"has no op newer_op.*--force-reinstall"):
        library.newer_op()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "is not built"),
        (lambda content: content[: len(content) // 2], "is damaged"),
        (lambda content: content.replace(b"TF_NewStatus", b"TF_OldStatus"), "undefined symbol"),
    ],
)
@pytest.mark.slow
def test_a_missing_or_incompatible_library_says_how_to_rebuild(site, tmp_path, change, cause):
    (library,) = shutil.copytree(site, tmp_path / "site").glob("first_word/*.so")
    library.write_bytes(change(library.read_bytes())) if change else library.unlink()
    _, log = run(tmp_path / "site", "trainer", "--model=first_word.recipes.Digits", status=1)
    assert "Traceback" not in log
    assert cause in log.splitlines()[-1]
    assert "pip install --force-reinstall" in log.splitlines()[-1]
