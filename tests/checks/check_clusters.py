"""Long runs on clusters and under XLA. `make check-clusters` runs them."""

import contextlib

import numpy as np
import pytest

from support import hub_models
from support.clusters import (
    Launcher,
    assert_same_training,
    cluster_spec,
    free_addresses,
    kill_at_random,
    wait_for_step,
)
from support.corpora import TINY, finish, metrics, score_file, some_utterances, start, write_subset


@pytest.fixture
def launch():
    with contextlib.closing(Launcher("unused", "demo.Conformer", size="")) as launcher:
        yield launcher


def assert_learned(logdir):
    (file,) = (logdir / "decoder_test").glob("score-*.txt")
    print(f"Test WER {score_file(file)['wer']:.2%}, {metrics(logdir)[-1]}")
    assert metrics(logdir)[-1]["step"] == 1200
    assert score_file(file)["wer"] <= 0.05


def test_twenty_kills_of_two_workers_end_at_the_weights_of_an_unbroken_run(launch, tmp_path):
    launch.size = f"{TINY};task.encoder.dropout:0.1"
    settings = "train.max_steps:600;train.save_interval_steps:9;dev.strings_per_voice:2"
    for worker in launch.workers(tmp_path / "unbroken", settings):
        finish(worker)
    kill_at_random(launch, tmp_path / "killed", settings, kills=20, steps_apart=25)
    for worker in launch.workers(tmp_path / "killed", settings):
        finish(worker)
    assert_same_training(tmp_path / "killed", tmp_path / "unbroken")


def test_asynchronous_training_learns_the_demo_though_a_worker_is_killed(launch, tmp_path):
    spec = cluster_spec(workers=2, servers=1)
    server, first, second = (
        launch(tmp_path, "", *spec, job) for job in ("--job=ps", "--task=0", "--task=1")
    )
    wait_for_step(600, tmp_path, server, first, second)
    second.kill()
    finish(server), finish(first)
    assert_learned(tmp_path)


def test_wav2vec2_is_fine_tuned_alike_by_one_process_two_workers_and_a_server(launch, tmp_path):
    launch.model, launch.size = "librispeech.Wav2Vec2", "input.batch_seconds:4"
    launch.data = write_subset(tmp_path / "train-1", some_utterances([1, 2, 3]))
    settings = (
        f"train.init_from:{hub_models.write(tmp_path / 'm')};train.max_steps:6;"
        "train.warmup_steps:0;train.learning_rate:0.01;train.summary_interval_steps:1;"
        "train.freeze_steps:3;task.encoder.dropout:0;task.encoder.time_mask_share:0"
    )
    one, workers, server = (tmp_path / name for name in ("one", "workers", "server"))
    spec = cluster_spec(workers=1, servers=1)
    for process in [launch(one, settings), *launch.workers(workers, settings)]:
        finish(process)
    for process in [launch(server, settings, *spec, job) for job in ("--job=ps", "--job=worker")]:
        finish(process)
    expected, *others = (
        [line["loss"] for line in metrics(each)] for each in (one, workers, server)
    )
    np.testing.assert_allclose(others, [expected] * 2, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        "train.precision:bfloat16",
        "train.precision:float16;task.encoder.recompute:True;input.max_shapes:3",
    ],
)
def test_the_demo_learns_under_xla(launch, tmp_path, settings):
    finish(launch(tmp_path, f"train.xla:True;{settings}"), timeout=1800)
    assert_learned(tmp_path)


# Counts on a server until TensorFlow has refused a request, which takes about 80,000 of them.
COUNT = """
import os, sys
from asrkit.cli import _loopback
_loopback.confine(sys.argv[1])
import tensorflow as tf
from asrkit.core import TrainParams
from asrkit.runner.train import _parameter_servers

server, sent, run = _parameter_servers.serve(sys.argv[1]), 0, tf.compat.v1.Session.run
with tf.Graph().as_default():
    count = tf.Variable(0)
    add, session = count.assign_add(1), _parameter_servers._connect(sys.argv[1], TrainParams())
session.run(count.initializer)

def counted(*arguments):
    global sent
    sent += 1
    return run(*arguments)

tf.compat.v1.Session.run = counted
for asked in range(1, 10**6):
    total = session.run(add)
    if sent > asked:
        break
print(asked, sent, total, flush=True)
os._exit(0)
"""


def test_a_request_whose_id_collides_with_an_earlier_one_runs_once():
    out, _ = finish(start("python", "-c", COUNT, *free_addresses(1)), timeout=1800)
    asked, sent, total = map(int, out.split())
    assert sent > asked == total
