import contextlib

import pytest

from support.clusters import Launcher
from support.corpora import ROOT, some_utterances, write_subset


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_subset(tmp_path_factory.mktemp("data") / "train-a", some_utterances(range(6)))


@pytest.fixture
def launch(data):
    with contextlib.closing(Launcher(data)) as launcher:
        yield launcher


@pytest.fixture
def train_here(launch, trainer, monkeypatch):
    """Runs what `launch` would, in this process, which saves a start of TensorFlow."""
    monkeypatch.syspath_prepend(ROOT / "tests/support")

    def run(logdir, overrides, jobs="trainer", status=0):
        return trainer(*launch.arguments(logdir, overrides), f"--job={jobs}", status=status).err

    return run
