"""Large weights, downloads, the default model, and too little memory or disk."""

import contextlib
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import asrkit
from asrkit import RunError, UserError
from asrkit._base import resources
from asrkit._pretrained import default, downloads, preloading
from asrkit._pretrained.hub import HubFiles
from asrkit._store.restoring import restore
from asrkit._store.tensor_files import list_tensors
from asrkit.core import weight
from asrkit.core._weights import UndrawnWeights
from support import parakeet_models
from support.stand_in_hub import NAME, StandInHub

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    folder = parakeet_models.write(tmp_path / "model", encoder={"num_hidden_layers": 0})
    with contextlib.closing(StandInHub(monkeypatch, tmp_path / "cache")) as hub:
        files = {each.name: each.read_bytes() for each in folder.iterdir()}
        hub.commit(files | {"README.md": b"---\nlanguage: [en, de]\n---\n"})
        monkeypatch.setattr(default, "DEFAULT", f"{NAME}@{1:040x}")
        yield hub


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Returns a function that writes the files of a stand-in /proc and /sys/fs/cgroup."""
    monkeypatch.setattr(resources, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path / "cgroup")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize("is_preloaded", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_large_matrices_reach_their_variables_exactly(tmp_path, machine, dtype, is_preloaded):
    random = np.random.default_rng(0)
    shapes = {"a": [301, 259], "b": [256, 300, 1], "c": [70000, 1], "d": [3, 5]}
    stored = {name: random.normal(0, 1e-3, shape).astype(dtype) for name, shape in shapes.items()}
    spoiled = np.where(np.eye(300), -np.inf, 1).astype(dtype)
    safetensors.numpy.save_file(stored | {"spoiled": spoiled}, tmp_path / WEIGHTS)
    with UndrawnWeights():
        variables = {name: weight(shape[1::-1], 1) for name, shape in shapes.items()}
    with (
        preloading.preloading(tmp_path if is_preloaded else "absent"),
        HubFiles("model", tmp_path).tensors() as tensors,
    ):
        assert preloading.is_running() == is_preloaded
        values = {name: tensors(name).reshape(shape[:2]).T for name, shape in shapes.items()}
        assert values["a"].flags.c_contiguous == is_preloaded
        restore(variables, values.items(), "model")
        with pytest.raises(UserError, match="spoiled has values that are not finite"):
            tensors("spoiled")
    assert preloading.take(list_tensors(tmp_path / WEIGHTS)["a"]) is None
    for name, variable in variables.items():
        expected = stored[name].astype(np.float32).reshape(shapes[name][:2]).T
        variable.assign_add(tf.ones_like(variable))
        np.testing.assert_array_equal(variable, expected + 1)


def test_preloading_does_not_wait_for_tensorflow():
    code = "import sys, asrkit._pretrained.preloading; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_weight_that_is_not_stored_is_still_drawn_and_stands_alone():
    with UndrawnWeights() as undrawn:
        stored, other = weight([300, 300], 1), weight([300, 300], 1)
        first, second = weight([3], fill=1), weight([3], fill=1)
    undrawn.draw_all_but([stored])
    first.assign_add([1, 1, 1])
    assert (np.any(stored), np.std(other) > 0.5, list(second.numpy())) == (False, True, [1, 1, 1])


def test_a_revision_is_kept_to(hub):
    hub.commit({"config.json": b'{"model_type": "newer"}'})
    assert asrkit.load(f"{NAME}@{1:040x}").sample_rate == 16000
    with pytest.raises(UserError, match="of the type newer"):
        asrkit.load(NAME)
    with pytest.raises(UserError, match="no such branch, tag or commit"):
        asrkit.load(f"{NAME}@v2")


def test_the_default_model_is_announced_and_its_download_is_shown_once(hub, capsys, monkeypatch):
    monkeypatch.setattr(downloads, "_WORTH_SHOWING", 5000)
    size = resources.size_text(len(hub.commits[f"{1:040x}"][WEIGHTS]))
    asrkit.load()
    out, err = capsys.readouterr()
    first, second, last = err.splitlines()
    assert first.startswith("The default model is nvidia/parakeet-tdt-0.6b-v3 (2.5 GB")
    assert second.startswith(f"Downloading {NAME} ({size}) to ")
    assert (out, last) == ("", f"{WEIGHTS}: 100% of {size}")
    del hub.requests[:]
    asrkit.load()
    assert (hub.requests, capsys.readouterr().err) == ([], "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "ja"}, "does not know Japanese.*whisper-large-v3-turbo"),
        ({"task": "translate"}, "needs a Whisper model.*whisper-small"),
    ],
)
def test_what_the_default_model_cannot_do_is_refused_before_its_weights(hub, options, message):
    with pytest.raises(UserError, match=message):
        asrkit.load(**options)
    assert WEIGHTS not in hub.requests


def test_too_little_disk_is_refused_before_the_download(hub, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RunError, match=r"not enough disk space.*2 kB free.*HF_HOME"):
        asrkit.load(NAME)
    assert not HubFiles(NAME, None).has_weights_at_hand()


def test_a_download_that_is_cut_off_is_explained_and_can_be_repeated(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.cut_off = WEIGHTS
    with pytest.raises(asrkit.UserError, match=f"the download of {WEIGHTS}.* broke off"):
        asrkit.load(NAME)
    hub.cut_off = None
    assert asrkit.load(NAME).sample_rate == 16000


@pytest.mark.parametrize(
    ("files", "bound"),
    [
        ({"proc/meminfo": "MemAvailable:  1 kB\nSwapFree: 0 kB\n"}, "on this machine"),
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "cgroup/a/b/memory.max": "max\n",
                "cgroup/a/memory.max": "2000000000\n",
                "cgroup/a/memory.stat": "anon 1999999000\nfile 500\n",
            },
            "within the 2.0 GB limit",
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/x\n4:memory:/not/mounted\n",
                "cgroup/memory/memory.limit_in_bytes": "5000000\n",
                "cgroup/memory/memory.stat": "rss 1\ntotal_rss 4999000\n",
            },
            "within the 5 MB limit",
        ),
    ],
)
def test_too_little_memory_is_refused_before_the_download(hub, machine, files, bound):
    machine({"proc/meminfo": "MemAvailable:  9000000 kB\n"} | files)
    with pytest.raises(RunError, match=f"not enough memory.*only 1 kB is free {bound}"):
        asrkit.load(NAME)
    assert WEIGHTS not in hub.requests
