"""The same recipe on one replica, on several, and with parameter servers.

The recipes of `own_rules` have a user's schedule and update rule on their heads.
"""

import json
import os
import shutil
import signal

import numpy as np
import pytest

from support.clusters import (
    ENDLESS,
    assert_same_training,
    cluster_spec,
    failure,
    free_addresses,
    listening_addresses,
    reported,
    saved,
    update_counts,
    wait_for_step,
    wait_until,
)
from support.corpora import TINY, finish, metrics, score_file, some_utterances, write_subset

NO_RANDOMNESS = (
    "task.encoder.dropout:0;input.spec_augment:None;train.summary_interval_steps:1;"
    "train.warmup_steps:5;train.clip_norm:1"
)


def curves(logdir):
    return np.array([[line["loss"], line["gradient_norm"]] for line in metrics(logdir)])


def test_replicas_and_workers_give_the_losses_of_one_and_a_run_resumes_on_more(
    launch, train_here, tmp_path
):
    launch.model, launch.size = "own_rules.Transducer", TINY
    settings = f"{NO_RANDOMNESS};task.heads.transducer.dropout:0;task.heads.transducer.dim:16"
    settings += ";input.micro_batch_seconds:2.5"
    twenty, thirty = (f"{settings};train.max_steps:{steps}" for steps in (20, 30))
    one, cpus, workers = (tmp_path / name for name in ("one", "cpus", "workers"))

    replicated = launch(cpus, twenty, "--job=trainer", "--worker_cpus=2")
    train_here(one, thirty)
    _, log = finish(replicated)
    (out, first_log), (no_out, _) = map(finish, launch.workers(workers, twenty))

    assert "on 2 logical CPUs (CPU:0, CPU:1)" in log.splitlines()[0]
    assert "on the CPU, as worker 0 of 2" in first_log.splitlines()[0]
    assert ("Dev at step 20" in out, no_out) == (True, "")
    assert curves(one)[19, 0] < 0.9 * curves(one)[0, 0]
    assert curves(one)[:, 1].max() > 1  # So clipping has played its part.
    for logdir in (cpus, workers):
        np.testing.assert_allclose(curves(logdir)[:, 0], curves(one)[:20, 0], rtol=1e-4)
        np.testing.assert_allclose(curves(logdir)[:, 1], curves(one)[:20, 1], rtol=1e-3)

    for worker in launch.workers(cpus, thirty, "--job=worker", "--worker_cpus=2"):
        finish(worker)
    np.testing.assert_allclose(curves(cpus)[:, 0], curves(one)[:, 0], rtol=1e-4)
    assert update_counts(cpus) == {30}


@pytest.mark.slow
def test_fewer_utterances_than_replicas_under_slurm_tf_config_and_xla(launch, train_here, tmp_path):
    write_subset(tmp_path / "data/train-a", some_utterances([1], each=1))
    write_subset(tmp_path / "data/dev-a", some_utterances([2], each=1))
    launch.data, settings = tmp_path / "data", f"{NO_RANDOMNESS};train.max_steps:4"
    launch.model = "own_rules.Ctc"
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
    slurm |= {"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_TASKS_PER_NODE": "2"}
    slurm["SLURM_JOB_ID"] = str(job := os.getpid() % 750)
    addresses = [f"localhost:{20000 + 16 * job + offset}" for offset in (0, 1)]
    chief = {
        "cluster": {"chief": addresses[:1], "worker": addresses[1:]},
        "task": {"type": "chief"},
    }

    one, workers, xla, resumed = (tmp_path / name for name in ("one", "workers", "xla", "resumed"))
    environments = [slurm, {"TF_CONFIG": json.dumps(chief)}]
    for each in [launch(workers, settings, "--job=worker", variables=e) for e in environments]:
        finish(each)
    compiled = f"{settings};train.xla:True;train.save_interval_steps:2"
    process = launch(xla, compiled, "--job=trainer", "--worker_cpus=3")
    train_here(one, settings)
    finish(process)
    for other in (workers, xla):
        np.testing.assert_allclose(curves(other), curves(one), 1e-4)

    shutil.copytree(xla, resumed, ignore=shutil.ignore_patterns("ckpt-00000004.*"))
    _, log = finish(launch(resumed, compiled, "--job=trainer", "--worker_cpus=3"))
    assert "Resuming from step 2" in log
    assert_same_training(resumed, xla)


@pytest.mark.parametrize(
    ("flag", "what"),
    [("--model_params_override=train.seed:2", "Params"), ("--worker_cpus=2", "number of devices")],
)
def test_workers_that_differ_are_refused(launch, tmp_path, flag, what):
    spec = cluster_spec()
    for worker in [launch(tmp_path, "", *spec), launch(tmp_path, "", *spec, "--task=1", flag)]:
        assert f"do not have the same {what}" in failure(worker, 2)


@pytest.mark.slow
def test_several_tasks_train_alike_alone_on_two_workers_and_with_a_server(
    launch, train_here, tmp_path
):
    launch.model, launch.size = "own_recipes.ThreeTasks", "train.max_steps:8"
    settings, spec = "train.save_interval_steps:8", cluster_spec(workers=1, servers=1)
    one, workers, server = (tmp_path / name for name in ("one", "workers", "server"))
    train_here(one, settings)
    for process in launch.workers(workers, settings, "--job=worker"):
        finish(process)
    for process in [launch(server, settings, *spec, job) for job in ("--job=ps", "--job=worker")]:
        finish(process)

    def losses(logdir):
        return [{k: v for k, v in line.items() if "loss" in k} for line in metrics(logdir)[:8]]

    assert {name for line in losses(one) for name in line} > {"sentence/loss", "energy/loss"}
    for logdir in (workers, server):
        assert losses(logdir) == [pytest.approx(line, rel=1e-3) for line in losses(one)]


@pytest.mark.slow
def test_one_asynchronous_worker_on_two_servers_trains_as_a_single_process_does(
    launch, train_here, tmp_path
):
    launch.model = "own_rules.Ctc"
    settings = f"{NO_RANDOMNESS};train.max_steps:12;train.freeze:('*.kernels.0',)"
    settings += ";train.freeze_at_first:('encoder.*',);train.freeze_steps:4"
    spec = cluster_spec(workers=1, servers=2)
    jobs = [("--job=ps", "--task=0"), ("--job=ps", "--task=1"), ("--job=worker",)]
    logdir = tmp_path / "async"
    processes = [launch(logdir, settings, *spec, *job) for job in jobs]
    train_here(tmp_path / "one", settings)
    for process in processes:
        finish(process)
    np.testing.assert_allclose(curves(logdir), curves(tmp_path / "one"), rtol=1e-4)
    assert min(update_counts(logdir)) >= 12  # The worker may be ahead of the checkpoint's number.

    # The first server cannot save without the second, which therefore passes its signal on.
    processes = [launch(logdir, f"{settings};train.max_steps:1000000", *spec, *j) for j in jobs]
    wait_until(lambda: reported(logdir) > 20, *processes)
    processes[1].terminate()
    message = failure(processes[0], 143)
    assert f"Step {saved(logdir)} is saved" in message
    assert min(update_counts(logdir)) >= saved(logdir) > 20  # So the slots were restored.
    assert all("has ended" in failure(each) for each in processes[1:])


@pytest.mark.slow
def test_asynchronous_training_outlives_a_worker_but_not_its_server(launch, tmp_path):
    spec = cluster_spec(workers=2, servers=1)

    def cluster(settings):
        jobs = ["--job=ps", "--task=0", "--task=1"]
        return [launch(tmp_path, f"train.warmup_steps:10;{settings}", *spec, job) for job in jobs]

    server, first, second = cluster(ENDLESS)
    wait_for_step(20, tmp_path, server, first, second)
    assert listening_addresses(server) == ["127.0.0.1"]
    second.kill()
    wait_for_step(saved(tmp_path) + 40, tmp_path, server, first)
    server.send_signal(signal.SIGTERM)
    message = failure(server, 143)
    assert f"Step {saved(tmp_path)} is saved" in message
    assert "ps 0 (localhost:" in failure(first)

    last = saved(tmp_path) + 30
    server, first, second = cluster(f"train.max_steps:{last}")
    assert "Resuming from step" in finish(server)[1]
    finish(first), finish(second)
    assert score_file(tmp_path / f"decoder_dev/score-{last:08d}.txt")["total_samples"] > 0
    assert metrics(tmp_path)[-1]["loss"] < metrics(tmp_path)[0]["loss"]
    assert (
        "finished already"
        in finish(launch(tmp_path, f"train.warmup_steps:10;train.max_steps:{last}", *spec))[1]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task=0"], "worker 1 (localhost:"),
        (["--task=0", "--mode=async"], "ps 0 (localhost:"),
        (["--job=ps", "--mode=async"], "no worker has been heard from for 2 s"),
    ],
)
def test_a_peer_that_never_starts_is_named(launch, tmp_path, flags, message):
    a, b, c = free_addresses(3)
    spec = f"--cluster_spec=worker={a},{b}" + f"@ps={c}" * ("--mode=async" in flags)
    assert message in failure(launch(tmp_path, "train.peer_seconds:2", spec, *flags))
