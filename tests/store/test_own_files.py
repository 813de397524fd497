"""A logdir's files are deleted, moved or overwritten only on good evidence."""

import errno
import os
import uuid
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import as_path
from asrkit._base.retries import StoreError
from asrkit._store import locks
from asrkit._store.checkpoints import Damaged
from asrkit._store.logdir import Logdir
from asrkit._store.scores import write_values

DATA = ".data-00000-of-00001"
LOOKALIKES = [
    *("train/ckpt-5.index", f"train/ckpt-5{DATA}", f"train/ckpt-best{DATA}", "train/.my.partial"),
    *("train/.partial-notes", "train/ckpt-00000002.index.bak", "train/plot-00000002.png"),
    *("backup/ckpt-00000002.index", "backup/score-00000002.txt", "backup/scoring.txt"),
    *("decoder_dev/score-1 copy 2.txt", "decoder_dev/score-notes.txt", "decoder_dev/hyps-best.txt"),
]


def with_checkpoints(path, steps=(1, 2, 3)):
    logdir = Logdir(as_path(path))
    logdir.train.mkdir(parents=True, exist_ok=True)
    for step in steps:
        logdir.checkpoints.save(step, {"weights/w": np.full(3, step)})
    return logdir


def test_a_users_files_with_like_names_stay_where_they_are(tmp_path):
    logdir = with_checkpoints(tmp_path)
    remains = [f"train/ckpt-00000009{DATA}", "train/.partial.index"]
    remains += [f"train/.partial{DATA}.tempstate123", f"train/.{uuid.uuid4().hex}.partial"]
    for name in [*LOOKALIKES, *remains, "control/assets/notes.md"]:
        file_io.write_text(tmp_path / name, name)
    scores = logdir.dev_decoder.of_corpus("old")
    for step in (1, 2):
        write_values(scores.file(step), {"wer": step})

    assert (logdir.checkpoints.steps(), scores.history("wer")) == ([1, 2, 3], {1: 1, 2: 2})
    logdir.set_aside(2)
    assert (logdir.checkpoints.steps(), scores.history("wer")) == ([1, 3], {1: 1})
    logdir.checkpoints.keep_only([])
    scores.of_corpus("new")
    logdir.replace_assets({"tokens.json": b"{}"})

    assert (logdir.checkpoints.steps(), logdir.score_files()) == ([3], [])
    assert [(tmp_path / name).read_text() for name in LOOKALIKES] == LOOKALIKES
    assert not any((tmp_path / name).exists() for name in remains)
    assert logdir.assets() == {"tokens.json": b"{}"}
    assert (tmp_path / "control/earlier-assets/notes.md").exists()


@pytest.mark.parametrize(
    "name",
    [
        *("report.html", "control/params.txt", "control/assets/logo.png", "train/metrics.jsonl"),
        *(f"train/ckpt-00000100{DATA}", "train/skipped.txt", "decoder_dev/refs.txt"),
    ],
)
def test_a_foreign_folder_is_refused_if_a_run_would_overwrite_a_file(tmp_path, name):
    for harmless in ("train.log", "train/a.wav", "notes/params.txt"):
        file_io.write_text(tmp_path / harmless, "mine")
    Logdir(tmp_path).refuse_foreign_files()
    file_io.write_text(tmp_path / name, "mine")
    with pytest.raises(UserError, match="is not a logdir of asrkit's"):
        Logdir(tmp_path).refuse_foreign_files()


def test_a_run_that_died_early_or_was_copied_is_still_asrkits(tmp_path):
    with locks.sole_writer(tmp_path / "died/train", "trainer"):
        file_io.write_text(tmp_path / "died/control/facts.json", "{}")
    file_io.write_text(tmp_path / "copied/control/params.txt", "model : 'a'\r\nversion : 1\r\n")
    for name in ("died", "copied"):
        Logdir(tmp_path / name).refuse_foreign_files()


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES, errno.ESTALE, errno.EMFILE])
def test_a_disk_that_fails_is_taken_neither_for_empty_nor_for_damaged(
    tmp_path, monkeypatch, number
):
    logdir = with_checkpoints(tmp_path)
    write_values(logdir.best_file, {"step": 1})

    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    def fail_in_tensorflow(prefix):
        raise tf.errors.OpError(None, None, os.strerror(number), tf.errors.UNKNOWN)

    with monkeypatch.context() as patch:
        for name in ("listdir", "scandir"):
            patch.setattr(os, name, fail)
        patch.setattr(Path, "open", fail)
        patch.setattr(tf.compat.v1.train, "NewCheckpointReader", fail_in_tensorflow)
        asks = [logdir.checkpoints.steps, logdir.score_files, logdir.assets, logdir.best_step]
        asks += [logdir.dev_decoder.by_step, lambda: locks.has_writer(logdir.train)]
        for ask in [*asks, lambda: logdir.checkpoints.keep_only([3])]:
            with pytest.raises(OSError, match=os.strerror(number)):
                ask()
        with pytest.raises(RunError, match="cannot read") as raised:
            logdir.checkpoints.read(3)
    assert not isinstance(raised.value, Damaged)
    assert logdir.checkpoints.steps() == [1, 2, 3]


def test_a_read_that_fails_once_is_no_damage(tmp_path, monkeypatch):
    checkpoints = with_checkpoints(tmp_path).checkpoints
    real, faults = tf.compat.v1.train.NewCheckpointReader, [RuntimeError("Input/output error")]

    def reader(prefix):
        if faults:
            raise faults.pop()
        return real(prefix)

    monkeypatch.setattr(tf.compat.v1.train, "NewCheckpointReader", reader)
    assert checkpoints.first_intact(3, checkpoints.read)[0] == 3


@pytest.mark.parametrize("function", ["isdir", "stat", "listdir"])
def test_no_failure_of_gfile_costs_a_checkpoint(monkeypatch, function):
    logdir = with_checkpoints(f"ram://{uuid.uuid4().hex}")
    monkeypatch.setenv("ASRKIT_STORE_PATIENCE", "0.2")
    real, failures = getattr(tf.io.gfile, function), [1]

    def flaky(url):
        failures[0] -= 1
        if failures[0] < 0:
            return real(url)
        if function == "isdir":
            return False
        # `listdir` says "not found" when the `isdir` inside it fails.
        kind = tf.errors.NotFoundError if function == "listdir" else tf.errors.UnavailableError
        raise kind(None, None, "it failed")

    monkeypatch.setattr(tf.io.gfile, function, flaky)
    assert logdir.checkpoints.steps() == [1, 2, 3]
    if function != "isdir":
        failures[0] = 10**6
        with pytest.raises(StoreError):
            logdir.checkpoints.keep_only([])
    failures[0] = 0
    assert logdir.checkpoints.read(1)["weights/w"].tolist() == [1, 1, 1]
