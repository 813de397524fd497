import contextlib

import pytest

from support.clusters import Launcher
from support.corpora import some_utterances, write_subset


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_subset(tmp_path_factory.mktemp("data") / "train-a", some_utterances(range(6)))


@pytest.fixture
def launch(data):
    with contextlib.closing(Launcher(data)) as launcher:
        yield launcher
