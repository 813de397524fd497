import gc
import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects, and few of them are garbage.

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

DATA = os.environ.get("ASRKIT_DATA")
DATA = DATA and Path(DATA).absolute()


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    os.environ.pop("ASRKIT_DATA", None)
    os.environ["ASRKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Finds a public corpus under $ASRKIT_DATA, or skips."""

    def find(name):
        if not DATA or not (DATA / name).exists():
            pytest.skip(f"needs {name} under $ASRKIT_DATA")
        return DATA / name

    return find


class Result(NamedTuple):
    status: int
    out: str
    err: str


def _in_process(main, capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        result = Result(main([str(each) for each in arguments]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def trainer(capsys):
    from asrkit.cli._trainer import main

    return _in_process(main, capsys)


@pytest.fixture
def cli(capsys):
    from asrkit.cli._asrkit import main

    return _in_process(main, capsys)
